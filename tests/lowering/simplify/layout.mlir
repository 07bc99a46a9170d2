// RUN: fxdsl-opt %s -p optimize-layout | filecheck %s

// CHECK-LABEL: @batch_norm_folds(
// CHECK-NOT: nn.mul
// CHECK: nn.conv %x, %{{.*}}, %{{.*}} {
// CHECK-NEXT: func.return
func.func @batch_norm_folds(%x: tensor<1x3x4x2xf32>) -> tensor<1x3x4x2xf32> {
  %0 = nn.constant dense<[[[[2.0, 3.0]]], [[[4.0, 5.0]]]]> : tensor<2x1x1x2xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x4x2xf32>
  %2 = nn.transpose %1 {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %3 = nn.constant dense<[[[2.0]], [[3.0]]]> : tensor<2x1x1xf32>
  %4 = nn.mul %2, %3 : tensor<1x2x3x4xf32>
  %5 = nn.constant dense<[[[2.0]], [[3.0]]]> : tensor<2x1x1xf32>
  %6 = nn.add %4, %5 : tensor<1x2x3x4xf32>
  %7 = nn.transpose %6 {perm = [0, 2, 3, 1]} : tensor<1x3x4x2xf32>
  func.return %7 : tensor<1x3x4x2xf32>
}

// CHECK-LABEL: @scale_per_column_stays(
// CHECK: nn.mul
func.func @scale_per_column_stays(%x: tensor<1x3x4x2xf32>) -> tensor<1x3x4x2xf32> {
  %0 = nn.constant dense<[[[[2.0, 3.0]]], [[[4.0, 5.0]]]]> : tensor<2x1x1x2xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x3x4x2xf32>
  %2 = nn.constant dense<[[2.0], [3.0], [4.0], [5.0]]> : tensor<4x1xf32>
  %3 = nn.mul %1, %2 : tensor<1x3x4x2xf32>
  func.return %3 : tensor<1x3x4x2xf32>
}

// CHECK-LABEL: @padding_folds(
// CHECK: nn.conv %x, {{.*}} before = [1, 0], after = [0, 2]
func.func @padding_folds(%x: tensor<1x3x4x2xf32>) -> tensor<1x4x6x2xf32> {
  %0 = nn.pad %x {before = [0, 1, 0, 0], after = [0, 0, 2, 0]} : tensor<1x4x6x2xf32>
  %1 = nn.constant dense<[[[[2.0, 3.0]]], [[[4.0, 5.0]]]]> : tensor<2x1x1x2xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x4x6x2xf32>
  func.return %2 : tensor<1x4x6x2xf32>
}

// CHECK-LABEL: @padding_folds_through_a_reshape(
// CHECK-NOT: nn.pad
// CHECK: nn.conv {{.*}} before = [1, 0], after = [0, 2]
func.func @padding_folds_through_a_reshape(%x: tensor<1x1x3x4xf32>) -> tensor<1x4x6x2xf32> {
  %0 = nn.pad %x {before = [0, 0, 1, 0], after = [0, 0, 0, 2]} : tensor<1x1x4x6xf32>
  %1 = nn.reshape %0 {shape = [1, 4, 6, 1]} : tensor<1x4x6x1xf32>
  %2 = nn.constant dense<[[[[2.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x4x6x2xf32>
  func.return %3 : tensor<1x4x6x2xf32>
}

// CHECK-LABEL: @padding_before_a_merge_stays(
// CHECK: nn.pad
func.func @padding_before_a_merge_stays(%x: tensor<1x1x3x4xf32>) -> tensor<1x2x12x2xf32> {
  %0 = nn.pad %x {before = [0, 0, 1, 0], after = [0, 0, 0, 2]} : tensor<1x1x4x6xf32>
  %1 = nn.reshape %0 {shape = [1, 2, 12, 1]} : tensor<1x2x12x1xf32>
  %2 = nn.constant dense<[[[[2.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x12x2xf32>
  func.return %3 : tensor<1x2x12x2xf32>
}

// CHECK-LABEL: @padding_with_ones_stays(
// CHECK: nn.pad
func.func @padding_with_ones_stays(%x: tensor<1x3x4x2xf32>) -> tensor<1x4x4x2xf32> {
  %0 = nn.pad %x {before = [0, 1, 0, 0], after = [0, 0, 0, 0], value = 1.0} : tensor<1x4x4x2xf32>
  %1 = nn.constant dense<[[[[2.0, 3.0]]], [[[4.0, 5.0]]]]> : tensor<2x1x1x2xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x4x4x2xf32>
  func.return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @through_elementwise(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.add
// CHECK-NEXT: func.return
func.func @through_elementwise(%x: tensor<1x3x4x2xf32>, %y: tensor<1x3x4x2xf32>) -> tensor<1x3x4x2xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.tanh %0 : tensor<1x2x3x4xf32>
  %2 = nn.transpose %y {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %3 = nn.add %1, %2 : tensor<1x2x3x4xf32>
  %4 = nn.transpose %3 {perm = [0, 2, 3, 1]} : tensor<1x3x4x2xf32>
  func.return %4 : tensor<1x3x4x2xf32>
}

// CHECK-LABEL: @other_layout_blocks(
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.add
func.func @other_layout_blocks(%x: tensor<1x3x4x2xf32>, %y: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.add %0, %y : tensor<1x2x3x4xf32>
  func.return %1 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @through_concat(
// CHECK-NEXT: nn.concat %x, %y {axis = 3}
// CHECK-NEXT: func.return
func.func @through_concat(%x: tensor<1x3x4x2xf32>, %y: tensor<1x3x4x2xf32>) -> tensor<1x3x4x4xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.transpose %y {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %2 = nn.concat %0, %1 {axis = 1} : tensor<1x4x3x4xf32>
  %3 = nn.transpose %2 {perm = [0, 2, 3, 1]} : tensor<1x3x4x4xf32>
  func.return %3 : tensor<1x3x4x4xf32>
}

// CHECK-LABEL: @through_pad(
// CHECK-NEXT: nn.pad %x {before = [0, 0, 0, 1], after = [0, 2, 0, 0]}
// CHECK-NEXT: func.return
func.func @through_pad(%x: tensor<1x3x4x2xf32>) -> tensor<1x5x4x3xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.pad %0 {before = [0, 1, 0, 0], after = [0, 0, 2, 0]} : tensor<1x3x5x4xf32>
  %2 = nn.transpose %1 {perm = [0, 2, 3, 1]} : tensor<1x5x4x3xf32>
  func.return %2 : tensor<1x5x4x3xf32>
}

// CHECK-LABEL: @through_reduction(
// CHECK-NEXT: nn.mean %x {axes = [1, 2]}
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: func.return
func.func @through_reduction(%x: tensor<1x3x4x2xf32>) -> tensor<1x2x1x1xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.mean %0 {axes = [2, 3]} : tensor<1x2x1x1xf32>
  func.return %1 : tensor<1x2x1x1xf32>
}

// CHECK-LABEL: @through_norm_over_channels(
// CHECK-NEXT: nn.layer_norm %x {axes = [3]
// CHECK-NEXT: func.return
func.func @through_norm_over_channels(%x: tensor<1x3x4x2xf32>) -> tensor<1x3x4x2xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.layer_norm %0 {axes = [1], eps = 1.0e-05} : tensor<1x2x3x4xf32>
  %2 = nn.transpose %1 {perm = [0, 2, 3, 1]} : tensor<1x3x4x2xf32>
  func.return %2 : tensor<1x3x4x2xf32>
}

// CHECK-LABEL: @softmax_keeps_its_last_axis(
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.softmax
func.func @softmax_keeps_its_last_axis(%x: tensor<1x3x4x2xf32>) -> tensor<1x2x3x4xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.softmax %0 {axis = 3} : tensor<1x2x3x4xf32>
  func.return %1 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @through_reshape(
// CHECK-NEXT: nn.reshape %x {shape = [1, 12, 2]}
// CHECK-NEXT: func.return
func.func @through_reshape(%x: tensor<1x3x4x2xf32>) -> tensor<1x12x2xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.reshape %0 {shape = [1, 2, 12]} : tensor<1x2x12xf32>
  %2 = nn.transpose %1 {perm = [0, 2, 1]} : tensor<1x12x2xf32>
  func.return %2 : tensor<1x12x2xf32>
}

// CHECK-LABEL: @flattening_blocks(
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.reshape
func.func @flattening_blocks(%x: tensor<1x3x4x2xf32>) -> tensor<1x24xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x3x4xf32>
  %1 = nn.reshape %0 {shape = [1, 24]} : tensor<1x24xf32>
  func.return %1 : tensor<1x24xf32>
}

// CHECK-LABEL: @shuffle_before_a_pool(
// CHECK-NEXT: nn.transpose %x {perm = [0, 1, 2, 4, 3]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 4, 4, 6]}
// CHECK-NEXT: nn.abs
// CHECK-NEXT: nn.max_pool
func.func @shuffle_before_a_pool(%x: tensor<1x4x4x2x3xf32>) -> tensor<1x2x2x6xf32> {
  %0 = nn.transpose %x {perm = [0, 4, 3, 1, 2]} : tensor<1x3x2x4x4xf32>
  %1 = nn.reshape %0 {shape = [1, 6, 4, 4]} : tensor<1x6x4x4xf32>
  %2 = nn.abs %1 : tensor<1x6x4x4xf32>
  %3 = nn.transpose %2 {perm = [0, 2, 3, 1]} : tensor<1x4x4x6xf32>
  %4 = nn.max_pool %3 {kernel = [2, 2], strides = [2, 2], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x6xf32>
  func.return %4 : tensor<1x2x2x6xf32>
}

// CHECK-LABEL: @shuffle_before_an_output(
// CHECK-NEXT: nn.transpose %x {perm = [0, 4, 3, 1, 2]}
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: func.return
func.func @shuffle_before_an_output(%x: tensor<1x4x4x2x3xf32>) -> tensor<1x6x4x4xf32> {
  %0 = nn.transpose %x {perm = [0, 4, 3, 1, 2]} : tensor<1x3x2x4x4xf32>
  %1 = nn.reshape %0 {shape = [1, 6, 4, 4]} : tensor<1x6x4x4xf32>
  func.return %1 : tensor<1x6x4x4xf32>
}
