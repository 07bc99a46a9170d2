// RUN: fxdsl-opt %s -p pool-to-reduction,pool-3d-to-2d,pad-before-max-pool,max-pool-to-maximum,avg-pool-to-sum,resize-nearest-to-gather,resize-linear-to-gather | filecheck %s
// Pools and resizing in terms of simpler ops.

// CHECK-LABEL: @pool_to_reduction(
// CHECK: nn.mean {{.*}}{axes = [1, 2]} : tensor<1x1x1x2xf32>
// CHECK-NEXT: func.return
func.func @pool_to_reduction(%0: tensor<1x3x4x2xf32>) -> tensor<1x1x1x2xf32> {
  %1 = nn.avg_pool %0 {kernel = [3, 4], strides = [1, 1], before = [0, 0], after = [0, 0]} : tensor<1x1x1x2xf32>
  func.return %1 : tensor<1x1x1x2xf32>
}

// CHECK-LABEL: @pool_3d_to_2d(
// CHECK: nn.reshape {{.*}}{shape = [2, 4, 9, 2]} : tensor<2x4x9x2x!quant
// CHECK: nn.avg_pool {{.*}}{kernel = [3, 1], strides = [2, 1], before = [1, 0], after = [1, 0]} : tensor<2x2x9x2x!quant
// CHECK: nn.reshape {{.*}}{shape = [4, 3, 3, 2]} : tensor<4x3x3x2x!quant
// CHECK: nn.avg_pool {{.*}}{kernel = [2, 2], strides = [1, 1], before = [1, 0], after = [0, 0]} : tensor<4x3x2x2x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 2, 3, 2, 2]} : tensor<2x2x3x2x2x!quant
// CHECK-NEXT: func.return
func.func @pool_3d_to_2d(%0: tensor<2x4x3x3x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x2x3x2x2x!quant.uniform<i8:f32, 0.25:1>> {
  %1 = nn.avg_pool %0 {kernel = [3, 2, 2], strides = [2, 1, 1], before = [1, 1, 0], after = [1, 0, 0]} : tensor<2x2x3x2x2x!quant.uniform<i8:f32, 0.25:1>>
  func.return %1 : tensor<2x2x3x2x2x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @pad_before_max_pool(
// CHECK: nn.pad {{.*}}: tensor<1x4x4x2x!quant
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 3} : tensor<1x3x4x2x!quant
// CHECK: nn.slice {{.*}}{axis = 1, start = 1, stop = 4} : tensor<1x3x4x2x!quant
// CHECK: nn.maximum {{.*}}: tensor<1x3x4x2x!quant
// CHECK: nn.slice {{.*}}{axis = 2, start = 0, stop = 3} : tensor<1x3x3x2x!quant
// CHECK: nn.slice {{.*}}{axis = 2, start = 1, stop = 4} : tensor<1x3x3x2x!quant
// CHECK: nn.maximum {{.*}}: tensor<1x3x3x2x!quant
// CHECK-NEXT: func.return
func.func @pad_before_max_pool(%0: tensor<1x3x3x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<1x3x3x2x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.max_pool %0 {kernel = [2, 2], strides = [1, 1], before = [1, 1], after = [0, 0], dilations = [1, 1]} : tensor<1x3x3x2x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<1x3x3x2x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @max_pool_to_maximum(
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 3} : tensor<1x3x3x2x!quant
// CHECK: nn.slice {{.*}}{axis = 1, start = 2, stop = 5} : tensor<1x3x3x2x!quant
// CHECK: nn.maximum {{.*}}: tensor<1x3x3x2x!quant
// CHECK: nn.slice {{.*}}{axis = 2, start = 0, stop = 2} : tensor<1x3x2x2x!quant
// CHECK: nn.slice {{.*}}{axis = 2, start = 1, stop = 3} : tensor<1x3x2x2x!quant
// CHECK: nn.maximum {{.*}}: tensor<1x3x2x2x!quant
// CHECK: quant.quantize {{.*}}: tensor<1x3x2x2x!quant
// CHECK-NEXT: func.return
func.func @max_pool_to_maximum(%0: tensor<1x5x3x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<1x3x2x2x!quant.uniform<i8:f32, 0.25:1>> {
  %1 = nn.max_pool %0 {kernel = [2, 2], strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [2, 1]} : tensor<1x3x2x2x!quant.uniform<i8:f32, 0.25:1>>
  func.return %1 : tensor<1x3x2x2x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @avg_pool_to_sum(
// CHECK: nn.pad {{.*}}{before = [0, 1, 0], after = [0, 0, 0]} : tensor<1x6x2xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 5, step = 2} : tensor<1x3x2xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 1, stop = 6, step = 2} : tensor<1x3x2xf32>
// CHECK: nn.add {{.*}}: tensor<1x3x2xf32>
// CHECK: nn.div {{.*}}: tensor<1x3x2xf32>
// CHECK-NEXT: func.return
func.func @avg_pool_to_sum(%0: tensor<1x5x2xf32>) -> tensor<1x3x2xf32> {
  %1 = nn.avg_pool %0 {kernel = [2], strides = [2], before = [1], after = [0]} : tensor<1x3x2xf32>
  func.return %1 : tensor<1x3x2xf32>
}

// CHECK-LABEL: @avg_pool_to_sum.miss(
// CHECK: nn.avg_pool {{.*}}{kernel = [2], strides = [1], before = [0], after = [0]} : tensor<1x4x2x!quant
// CHECK-NEXT: func.return
func.func @avg_pool_to_sum.miss(%0: tensor<1x5x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<1x4x2x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.avg_pool %0 {kernel = [2], strides = [1], before = [0], after = [0]} : tensor<1x4x2x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<1x4x2x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @resize_nearest_to_gather(
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<1x5x4x2x!quant
// CHECK: nn.gather {{.*}}{axis = 2} : tensor<1x5x3x2x!quant
// CHECK-NEXT: func.return
func.func @resize_nearest_to_gather(%0: tensor<1x3x4x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<1x5x3x2x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.resize %0 {space = [5, 3], mode = "nearest"} : tensor<1x5x3x2x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<1x5x3x2x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @resize_linear_to_gather(
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<1x5x2xf32>
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<1x5x2xf32>
// CHECK: nn.mul {{.*}}: tensor<1x5x2xf32>
// CHECK: nn.mul {{.*}}: tensor<1x5x2xf32>
// CHECK: nn.add {{.*}}: tensor<1x5x2xf32>
// CHECK-NEXT: func.return
func.func @resize_linear_to_gather(%0: tensor<1x3x2xf32>) -> tensor<1x5x2xf32> {
  %1 = nn.resize %0 {space = [5], mode = "aligned"} : tensor<1x5x2xf32>
  func.return %1 : tensor<1x5x2xf32>
}
