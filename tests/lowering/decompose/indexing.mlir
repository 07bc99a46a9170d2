// RUN: fxdsl-opt %s -p gather-elements-to-gather,scatter-to-gather,scatter-elements-to-gather,scatter-elements-to-reduction | filecheck %s
// Gathers and scatters in terms of the plain gather.

// CHECK-LABEL: @gather_elements_to_gather(
// CHECK: nn.reshape {{.*}}{shape = [24]} : tensor<24x!quant
// CHECK: nn.mul {{.*}}: tensor<2x5x3xi32>
// CHECK: nn.add {{.*}}: tensor<2x5x3xi32>
// CHECK: nn.add {{.*}}: tensor<2x5x3xi32>
// CHECK: nn.reshape {{.*}}{shape = [30]} : tensor<30xi32>
// CHECK: nn.gather {{.*}}{axis = 0} : tensor<30x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 5, 3]} : tensor<2x5x3x!quant
// CHECK-NEXT: func.return
func.func @gather_elements_to_gather(%0: tensor<2x4x3x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<2x5x3xi32>) -> tensor<2x5x3x!quant.uniform<i8:f32, 0.05:-3>> {
  %2 = nn.gather_elements %0, %1 {axis = 1} : tensor<2x5x3x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %2 : tensor<2x5x3x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @scatter_to_gather(
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<2x6x!quant
// CHECK: nn.reshape {{.*}}{shape = [1, 1, 1, 1]} : tensor<1x1x1x1xi32>
// CHECK: nn.equal {{.*}}: tensor<1x5x1x1xi1>
// CHECK: nn.select {{.*}}: tensor<1x5x1x1xi32>
// CHECK: nn.reshape {{.*}}{shape = [5]} : tensor<5xi32>
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<2x5x!quant
// CHECK-NEXT: func.return
func.func @scatter_to_gather(%0: tensor<2x5x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<1xi32>, %2: tensor<2x1x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x5x!quant.uniform<i8:f32, 0.05:-3>> {
  %3 = nn.scatter %0, %1, %2 {axis = 1} : tensor<2x5x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %3 : tensor<2x5x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @scatter_to_gather.constant(
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<2x7xf32>
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<2x5xf32>
// CHECK-NEXT: func.return
func.func @scatter_to_gather.constant(%0: tensor<2x5xf32>, %1: tensor<2x2xf32>) -> tensor<2x5xf32> {
  %2 = nn.constant dense<[3, 0]> : tensor<2xi32>
  %3 = nn.scatter %0, %2, %1 {axis = 1} : tensor<2x5xf32>
  func.return %3 : tensor<2x5xf32>
}

// CHECK-LABEL: @scatter_to_gather.miss(
// CHECK: nn.scatter {{.*}}{axis = 0} : tensor<16384xf32>
// CHECK-NEXT: func.return
func.func @scatter_to_gather.miss(%0: tensor<16384xf32>, %1: tensor<8192xi32>, %2: tensor<8192xf32>) -> tensor<16384xf32> {
  %3 = nn.scatter %0, %1, %2 {axis = 0} : tensor<16384xf32>
  func.return %3 : tensor<16384xf32>
}

// CHECK-LABEL: @scatter_elements_to_gather(
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<2x10xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 1, 6, 1]} : tensor<2x1x6x1xi32>
// CHECK: nn.equal {{.*}}: tensor<2x4x6x1xi1>
// CHECK: nn.select {{.*}}: tensor<2x4x6x1xi32>
// CHECK: nn.amax {{.*}}{axes = [2]} : tensor<2x4x1x1xi32>
// CHECK: nn.reshape {{.*}}{shape = [2, 4]} : tensor<2x4xi32>
// CHECK: nn.gather_elements {{.*}}{axis = 1} : tensor<2x4xf32>
// CHECK-NEXT: func.return
func.func @scatter_elements_to_gather(%0: tensor<2x4xf32>, %1: tensor<2x6xi32>, %2: tensor<2x6xf32>) -> tensor<2x4xf32> {
  %3 = nn.scatter_elements %0, %1, %2 {axis = 1} : tensor<2x4xf32>
  func.return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: @scatter_elements_to_reduction(
// CHECK: nn.reshape {{.*}}{shape = [1, 1, 6, 2]} : tensor<1x1x6x2xi32>
// CHECK: nn.equal {{.*}}: tensor<1x4x6x2xi1>
// CHECK: nn.reshape {{.*}}{shape = [1, 1, 6, 2]} : tensor<1x1x6x2xf32>
// CHECK: nn.select {{.*}}: tensor<1x4x6x2xf32>
// CHECK: nn.amax {{.*}}{axes = [2]} : tensor<1x4x1x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [4, 2]} : tensor<4x2xf32>
// CHECK: nn.maximum {{.*}}: tensor<4x2xf32>
// CHECK-NEXT: func.return
func.func @scatter_elements_to_reduction(%0: tensor<4x2xf32>, %1: tensor<6x2xi32>, %2: tensor<6x2xf32>) -> tensor<4x2xf32> {
  %3 = nn.scatter_elements %0, %1, %2 {axis = 0, reduce = "max"} : tensor<4x2xf32>
  func.return %3 : tensor<4x2xf32>
}
