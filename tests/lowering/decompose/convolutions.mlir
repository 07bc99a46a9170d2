// RUN: fxdsl-opt %s -p conv-3d-to-2d,split-groups,unfold-kernel,pad-before-conv,conv-transpose-to-conv | filecheck %s
// Convolutions in terms of simpler ones.
// RUN: fxdsl-opt %s -p conv-to-matmul | filecheck %s --check-prefix MATMUL

// CHECK-LABEL: @conv_3d_to_2d(
// CHECK: nn.pad
// CHECK: nn.slice
// CHECK: nn.concat
// CHECK: nn.transpose
// CHECK: nn.conv
func.func @conv_3d_to_2d(%0: tensor<2x4x3x3x2x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<3x2x2x2x2x!quant.uniform<i8:f32:0, {0.01, 0.02, 0.04}>>) -> tensor<2x3x2x2x3x!quant.uniform<i8:f32, 0.25:1>> {
  %2 = nn.conv %0, %1 {strides = [2, 1, 1], before = [1, 0, 0], after = [1, 0, 0], dilations = [1, 1, 1]} : tensor<2x3x2x2x3x!quant.uniform<i8:f32, 0.25:1>>
  func.return %2 : tensor<2x3x2x2x3x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @split_groups(
// CHECK: nn.slice {{.*}}{axis = 3, start = 0, stop = 2} : tensor<1x3x3x2x!quant
// CHECK: nn.slice {{.*}}{axis = 0, start = 0, stop = 2} : tensor<2x2x2x2x!quant
// CHECK: nn.slice {{.*}}{axis = 0, start = 0, stop = 2} : tensor<2xf32>
// CHECK: nn.conv {{.*}}{strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x2x!quant
// CHECK: nn.slice {{.*}}{axis = 3, start = 2, stop = 4} : tensor<1x3x3x2x!quant
// CHECK: nn.slice {{.*}}{axis = 0, start = 2, stop = 4} : tensor<2x2x2x2x!quant
// CHECK: nn.slice {{.*}}{axis = 0, start = 2, stop = 4} : tensor<2xf32>
// CHECK: nn.conv {{.*}}{strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x2x!quant
// CHECK: nn.concat {{.*}}{axis = 3} : tensor<1x2x2x4x!quant
// CHECK-NEXT: func.return
func.func @split_groups(%0: tensor<1x3x3x4x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<4x2x2x2x!quant.uniform<i8:f32:0, {0.01, 0.02, 0.04, 0.03}>>, %2: tensor<4xf32>) -> tensor<1x2x2x4x!quant.uniform<i8:f32, 0.25:1>> {
  %3 = nn.conv %0, %1, %2 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1], groups = 2} : tensor<1x2x2x4x!quant.uniform<i8:f32, 0.25:1>>
  func.return %3 : tensor<1x2x2x4x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @unfold_kernel(
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 3} : tensor<1x3x3x2xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 3, stop = 6} : tensor<1x3x3x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [9, 2]} : tensor<9x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [9, 2]} : tensor<9x2xf32>
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<9x4xf32>
// CHECK: nn.reshape {{.*}}{shape = [1, 3, 3, 4]} : tensor<1x3x3x4xf32>
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1, 3]} : tensor<3x2x2x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [3, 1, 2, 4]} : tensor<3x1x2x4xf32>
// CHECK: nn.conv {{.*}}{strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x2x3xf32>
// CHECK-NEXT: func.return
func.func @unfold_kernel(%0: tensor<1x6x3x2xf32>, %1: tensor<3x2x2x2xf32>) -> tensor<1x3x2x3xf32> {
  %2 = nn.conv %0, %1 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [3, 1]} : tensor<1x3x2x3xf32>
  func.return %2 : tensor<1x3x2x3xf32>
}

// CHECK-LABEL: @pad_before_conv(
// CHECK: nn.pad {{.*}}{before = [0, 1, 0, 0], after = [0, 0, 2, 0]} : tensor<1x4x5x2xf32>
// CHECK: nn.conv {{.*}}{strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x4x3xf32>
// CHECK-NEXT: func.return
func.func @pad_before_conv(%0: tensor<1x3x3x2xf32>, %1: tensor<3x2x2x2xf32>) -> tensor<1x3x4x3xf32> {
  %2 = nn.conv %0, %1 {strides = [1, 1], before = [1, 0], after = [0, 2], dilations = [1, 1]} : tensor<1x3x4x3xf32>
  func.return %2 : tensor<1x3x4x3xf32>
}

// CHECK-LABEL: @pad_before_conv.miss(
// CHECK: nn.conv {{.*}}{strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x3xf32>
// CHECK-NEXT: func.return
func.func @pad_before_conv.miss(%0: tensor<1x3x3x2xf32>, %1: tensor<3x2x2x2xf32>) -> tensor<1x2x2x3xf32> {
  %2 = nn.conv %0, %1 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x3xf32>
  func.return %2 : tensor<1x2x2x3xf32>
}

// MATMUL-LABEL: @conv_to_matmul(
// MATMUL-NOT: nn.conv
// MATMUL: nn.slice
// MATMUL: nn.concat
// MATMUL: nn.transpose
// MATMUL: nn.matmul
// MATMUL: nn.add
func.func @conv_to_matmul(%0: tensor<1x5x2xi32>, %1: tensor<3x2x2xi32>, %2: tensor<3xi32>) -> tensor<1x2x3xi32> {
  %3 = nn.conv %0, %1, %2 {strides = [2], before = [0], after = [0], dilations = [1]} : tensor<1x2x3xi32>
  func.return %3 : tensor<1x2x3xi32>
}

// CHECK-LABEL: @conv_transpose_to_conv(
// CHECK: nn.reshape {{.*}}{shape = [1, 4, 1, 2]} : tensor<1x4x1x2x!quant
// CHECK: nn.pad {{.*}}{before = [0, 0, 0, 0], after = [0, 0, 1, 0]} : tensor<1x4x2x2x!quant
// CHECK: nn.reshape {{.*}}{shape = [1, 8, 2]} : tensor<1x8x2x!quant
// CHECK: nn.pad {{.*}}{before = [0, 0, 0], after = [0, 2, 0]} : tensor<1x10x2x!quant
// CHECK: nn.slice {{.*}}{axis = 1, start = 1, stop = 10} : tensor<1x9x2x!quant
// CHECK: nn.reverse {{.*}}{axis = 1} : tensor<4x2x2x!quant
// CHECK: nn.conv {{.*}}{strides = [1], before = [0], after = [0], dilations = [2]} : tensor<1x7x4x!quant
// CHECK-NEXT: func.return
func.func @conv_transpose_to_conv(%0: tensor<1x4x2x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<4x2x2x!quant.uniform<i8:f32:0, {0.01, 0.02, 0.04, 0.03}>>) -> tensor<1x7x4x!quant.uniform<i8:f32, 0.25:1>> {
  %2 = nn.conv_transpose %0, %1 {strides = [2], before = [3], after = [-1], dilations = [2]} : tensor<1x7x4x!quant.uniform<i8:f32, 0.25:1>>
  func.return %2 : tensor<1x7x4x!quant.uniform<i8:f32, 0.25:1>>
}
