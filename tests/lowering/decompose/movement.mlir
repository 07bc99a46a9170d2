// RUN: fxdsl-opt %s -p broadcast-to-concat,pad-to-concat,gather-to-slices,reverse-to-gather,unstride-slice | filecheck %s
// Moves in terms of reshapes, plain slices and concats.

// CHECK-LABEL: @unstride_slice(
// CHECK: nn.reshape {{.*}}{shape = [2, 4, 2, 1]} : tensor<2x4x2x1x!quant
// CHECK: nn.slice {{.*}}{axis = 2, start = 1, stop = 2} : tensor<2x4x1x1x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 4]} : tensor<2x4x!quant
// CHECK-NEXT: func.return
func.func @unstride_slice(%0: tensor<2x8x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x4x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.slice %0 {axis = 1, start = 1, stop = 8, step = 2} : tensor<2x4x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<2x4x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @unstride_slice.short(
// CHECK: nn.pad {{.*}}{before = [0, 0], after = [0, 2]} : tensor<2x9xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 3, 1]} : tensor<2x3x3x1xf32>
// CHECK: nn.slice {{.*}}{axis = 2, start = 0, stop = 1} : tensor<2x3x1x1xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3]} : tensor<2x3xf32>
// CHECK-NEXT: func.return
func.func @unstride_slice.short(%0: tensor<2x7xf32>) -> tensor<2x3xf32> {
  %1 = nn.slice %0 {axis = 1, start = 0, stop = 7, step = 3} : tensor<2x3xf32>
  func.return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @unstride_slice.miss(
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 3} : tensor<2x3xf32>
// CHECK-NEXT: func.return
func.func @unstride_slice.miss(%0: tensor<2x7xf32>) -> tensor<2x3xf32> {
  %1 = nn.slice %0 {axis = 1, start = 0, stop = 3} : tensor<2x3xf32>
  func.return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @reverse_to_gather(
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<2x3x!quant
// CHECK-NEXT: func.return
func.func @reverse_to_gather(%0: tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.reverse %0 {axis = 1} : tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @gather_to_slices(
// CHECK: nn.slice {{.*}}{axis = 1, start = 3, stop = 5} : tensor<2x2x!quant
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 1} : tensor<2x1x!quant
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<2x3x!quant
// CHECK-NEXT: func.return
func.func @gather_to_slices(%0: tensor<2x5x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.constant dense<[3, 4, 0]> : tensor<3xi32>
  %2 = nn.gather %0, %1 {axis = 1} : tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %2 : tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @gather_to_slices.miss(
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<2x3xf32>
// CHECK-NEXT: func.return
func.func @gather_to_slices.miss(%0: tensor<2x5xf32>, %1: tensor<3xi32>) -> tensor<2x3xf32> {
  %2 = nn.gather %0, %1 {axis = 1} : tensor<2x3xf32>
  func.return %2 : tensor<2x3xf32>
}

// CHECK-LABEL: @pad_to_concat(
// CHECK: nn.concat {{.*}}{axis = 0} : tensor<5x3x!quant
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<5x4x!quant
// CHECK-NEXT: func.return
func.func @pad_to_concat(%0: tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<5x4x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.pad %0 {before = [1, 0], after = [2, 1], value = 0.5} : tensor<5x4x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<5x4x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @broadcast_to_concat(
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<2x2x!quant
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 1} : tensor<2x1x!quant
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<2x3x!quant
// CHECK-NEXT: func.return
func.func @broadcast_to_concat(%0: tensor<2x1x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.broadcast %0 {shape = [2, 3]} : tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<2x3x!quant.uniform<i8:f32, 0.05:-3>>
}
