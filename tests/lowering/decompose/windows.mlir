// RUN: fxdsl-opt %s -p window-1d-to-2d,trim-unread-end,shorten-strides | filecheck %s
// The geometry of convolutions and pools.

// CHECK-LABEL: @window_1d_to_2d(
// CHECK: nn.reshape {{.*}}{shape = [1, 1, 7, 2]} : tensor<1x1x7x2x!quant
// CHECK: nn.reshape {{.*}}{shape = [3, 1, 3, 2]} : tensor<3x1x3x2x!quant
// CHECK: nn.conv {{.*}}{strides = [1, 2], before = [0, 1], after = [0, 1], dilations = [1, 1]} : tensor<1x1x4x3x!quant
// CHECK: nn.reshape {{.*}}{shape = [1, 4, 3]} : tensor<1x4x3x!quant
// CHECK-NEXT: func.return
func.func @window_1d_to_2d(%0: tensor<1x7x2x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<3x3x2x!quant.uniform<i8:f32:0, {0.01, 0.02, 0.04}>>) -> tensor<1x4x3x!quant.uniform<i8:f32, 0.25:1>> {
  %2 = nn.conv %0, %1 {strides = [2], before = [1], after = [1], dilations = [1]} : tensor<1x4x3x!quant.uniform<i8:f32, 0.25:1>>
  func.return %2 : tensor<1x4x3x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @trim_unread_end(
// CHECK: nn.avg_pool {{.*}}{kernel = [2, 3], strides = [3, 2], before = [0, 1], after = [0, 0]} : tensor<1x3x3x2xf32>
// CHECK-NEXT: func.return
func.func @trim_unread_end(%0: tensor<1x8x6x2xf32>) -> tensor<1x3x3x2xf32> {
  %1 = nn.avg_pool %0 {kernel = [2, 3], strides = [3, 2], before = [0, 1], after = [1, 1]} : tensor<1x3x3x2xf32>
  func.return %1 : tensor<1x3x3x2xf32>
}

// CHECK-LABEL: @trim_unread_end.miss(
// CHECK: nn.conv {{.*}}{strides = [3, 1], before = [1, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x1x1x1xf32>
// CHECK-NEXT: func.return
func.func @trim_unread_end.miss(%0: tensor<1x1x1x2xf32>, %1: tensor<1x1x1x2xf32>) -> tensor<1x1x1x1xf32> {
  %2 = nn.conv %0, %1 {strides = [3, 1], before = [1, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x1x1x1xf32>
  func.return %2 : tensor<1x1x1x1xf32>
}

// CHECK-LABEL: @shorten_strides(
// CHECK: nn.max_pool {{.*}}{kernel = [2, 2], strides = [2, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x5x6x2xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 5, step = 2} : tensor<1x3x6x2xf32>
// CHECK: nn.slice {{.*}}{axis = 2, start = 0, stop = 6, step = 5} : tensor<1x3x2x2xf32>
// CHECK-NEXT: func.return
func.func @shorten_strides(%0: tensor<1x10x7x2xf32>) -> tensor<1x3x2x2xf32> {
  %1 = nn.max_pool %0 {kernel = [2, 2], strides = [4, 5], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x2x2xf32>
  func.return %1 : tensor<1x3x2x2xf32>
}

// CHECK-LABEL: @shorten_strides.miss(
// CHECK: nn.max_pool {{.*}}{kernel = [2, 2], strides = [3, 3], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x3x2xf32>
// CHECK-NEXT: func.return
func.func @shorten_strides.miss(%0: tensor<1x8x8x2xf32>) -> tensor<1x3x3x2xf32> {
  %1 = nn.max_pool %0 {kernel = [2, 2], strides = [3, 3], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x3x2xf32>
  func.return %1 : tensor<1x3x3x2xf32>
}
