// RUN: fxdsl-opt %s --split-input-file -p reshape-for-htp,pad-rows | filecheck %s

// CHECK-LABEL: @stem
// CHECK: nn.transpose {{.*}} {perm = [1, 2, 0, 3]} : tensor<64x16x3x4xf32>
// CHECK: nn.conv {{.*}} {strides = [2, 1], before = [3, 1], after = [3, 1]{{.*}} : tensor<1x32x16x16xf32>
func.func @stem(%x: tensor<1x3x64x64xf32>) -> tensor<1x32x32x8xf32> {
  %w = nn.constant dense<0.5> : tensor<8x7x7x3xf32>
  %0 = nn.transpose %x {perm = [0, 2, 3, 1]} : tensor<1x64x64x3xf32>
  %1 = nn.conv %0, %w {strides = [2, 2], before = [3, 3], after = [3, 3], dilations = [1, 1]} : tensor<1x32x32x8xf32>
  func.return %1 : tensor<1x32x32x8xf32>
}

// -----

// CHECK-LABEL: @stem_that_is_channels_last
// CHECK: nn.conv %x, {{.*}} {strides = [2, 2]
func.func @stem_that_is_channels_last(%x: tensor<1x64x64x3xf32>) -> tensor<1x32x32x8xf32> {
  %w = nn.constant dense<0.5> : tensor<8x7x7x3xf32>
  %1 = nn.conv %x, %w {strides = [2, 2], before = [3, 3], after = [3, 3], dilations = [1, 1]} : tensor<1x32x32x8xf32>
  func.return %1 : tensor<1x32x32x8xf32>
}

// -----

// CHECK-LABEL: @sequence
// CHECK: nn.gather {{.*}} : tensor<120x32xf32>
// CHECK: %[[ROWS:.*]] = nn.conv {{.*}} before = [0, 0], after = [0, 0]{{.*}} : tensor<1x8x13x8xf32>
// CHECK-NEXT: nn.gelu %[[ROWS]]
// CHECK: nn.slice {{.*}} : tensor<100x8xf32>
func.func @sequence(%x: tensor<1x1x100x32xf32>) -> tensor<1x100x8xf32> {
  %w = nn.constant dense<0.5> : tensor<8x1x3x32xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], before = [0, 1], after = [0, 1], dilations = [1, 1]} : tensor<1x1x100x8xf32>
  %1 = nn.reshape %0 {shape = [1, 100, 8]} : tensor<1x100x8xf32>
  %2 = nn.gelu %1 : tensor<1x100x8xf32>
  func.return %2 : tensor<1x100x8xf32>
}

// -----

// CHECK-LABEL: @sequence_with_wide_margins
// CHECK-NOT: nn.gather
// CHECK: nn.conv %x
func.func @sequence_with_wide_margins(%x: tensor<1x1x100x32xf32>) -> tensor<1x1x100x8xf32> {
  %w = nn.constant dense<0.5> : tensor<8x1x3x32xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], before = [0, 16], after = [0, 16], dilations = [1, 16]} : tensor<1x1x100x8xf32>
  func.return %0 : tensor<1x1x100x8xf32>
}

// -----

// CHECK-LABEL: @query_scale
// CHECK: %[[W:.*]] = nn.constant dense<0.125>
// CHECK-NEXT: %[[Q:.*]] = nn.linear %x, %[[W]]
// CHECK-NEXT: nn.matmul %[[Q]], %k
func.func @query_scale(%x: tensor<8x4xf32>, %k: tensor<4x8xf32>) -> tensor<8x8xf32> {
  %w = nn.constant dense<0.5> : tensor<4x4xf32>
  %c = nn.constant dense<0.25> : tensor<f32>
  %0 = nn.linear %x, %w : tensor<8x4xf32>
  %1 = nn.mul %0, %c : tensor<8x4xf32>
  %2 = nn.matmul %1, %k : tensor<8x8xf32>
  func.return %2 : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: @query_with_another_user
// CHECK: nn.mul
func.func @query_with_another_user(%x: tensor<8x4xf32>, %k: tensor<4x8xf32>) -> (tensor<8x8xf32>, tensor<8x4xf32>) {
  %w = nn.constant dense<0.5> : tensor<4x4xf32>
  %c = nn.constant dense<0.25> : tensor<f32>
  %0 = nn.linear %x, %w : tensor<8x4xf32>
  %1 = nn.mul %0, %c : tensor<8x4xf32>
  %2 = nn.matmul %1, %k : tensor<8x8xf32>
  func.return %2, %0 : tensor<8x8xf32>, tensor<8x4xf32>
}

// -----

// The softmax over the rows must not see the padding.
// CHECK-LABEL: @rows
// CHECK: nn.concat {{.*}} : tensor<32x4x!quant
// CHECK-COUNT-4: nn.linear {{.*}} : tensor<32x4x!quant
// CHECK: nn.softmax {{.*}} : tensor<30x4x!quant
// CHECK-COUNT-4: nn.linear {{.*}} : tensor<32x4x!quant
// CHECK-NEXT: nn.slice {{.*}} : tensor<30x4x!quant
func.func @rows(%x: tensor<30x4x!quant.uniform<i8:f32, 0.5>>, %w: tensor<4x4xf32>) -> tensor<30x4x!quant.uniform<i8:f32, 0.5>> {
  %0 = nn.linear %x, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %1 = nn.linear %0, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %2 = nn.linear %1, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %3 = nn.linear %2, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %4 = nn.softmax %3 {axis = 0} : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %5 = nn.linear %4, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %6 = nn.linear %5, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %7 = nn.linear %6, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  %8 = nn.linear %7, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  func.return %8 : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
}

// -----

// CHECK-LABEL: @too_few_layers
// CHECK-NEXT: nn.linear %x
func.func @too_few_layers(%x: tensor<30x4x!quant.uniform<i8:f32, 0.5>>, %w: tensor<4x4xf32>) -> tensor<30x4x!quant.uniform<i8:f32, 0.5>> {
  %0 = nn.linear %x, %w : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
  func.return %0 : tensor<30x4x!quant.uniform<i8:f32, 0.5>>
}

// -----

// CHECK-LABEL: @gate
// CHECK: nn.sigmoid %x : tensor<8x!quant.uniform<i8:f32, 0.00390625:-128>>
func.func @gate(%x: tensor<8x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x!quant.uniform<i8:f32, 0.5>> {
  %0 = nn.sigmoid %x : tensor<8x!quant.uniform<i8:f32, 0.0035:-128>>
  %1 = nn.mul %x, %0 : tensor<8x!quant.uniform<i8:f32, 0.5>>
  func.return %1 : tensor<8x!quant.uniform<i8:f32, 0.5>>
}

// -----

// CHECK-LABEL: @gate_that_stays_nearly_closed
// CHECK: nn.sigmoid %x : tensor<8x!quant.uniform<i8:f32, 0.001:-128>>
func.func @gate_that_stays_nearly_closed(%x: tensor<8x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x!quant.uniform<i8:f32, 0.5>> {
  %0 = nn.sigmoid %x : tensor<8x!quant.uniform<i8:f32, 0.001:-128>>
  %1 = nn.mul %x, %0 : tensor<8x!quant.uniform<i8:f32, 0.5>>
  func.return %1 : tensor<8x!quant.uniform<i8:f32, 0.5>>
}

// -----

// CHECK-LABEL: @heads
// CHECK-NOT: perm = [0, 2, 1, 3]
// CHECK-COUNT-2: nn.softmax {{.*}} : tensor<8x8x!quant
// CHECK: nn.concat {{.*}} : tensor<8x64x!quant
func.func @heads(%s: tensor<1x2x8x8x!quant.uniform<i8:f32, 0.5>>, %v: tensor<1x2x8x32x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x64x!quant.uniform<i8:f32, 0.5>> {
  %0 = nn.softmax %s {axis = 3} : tensor<1x2x8x8x!quant.uniform<i8:f32, 0.5>>
  %1 = nn.matmul %0, %v : tensor<1x2x8x32x!quant.uniform<i8:f32, 0.5>>
  %2 = nn.transpose %1 {perm = [0, 2, 1, 3]} : tensor<1x8x2x32x!quant.uniform<i8:f32, 0.5>>
  %3 = nn.reshape %2 {shape = [8, 64]} : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
  func.return %3 : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
}

// -----

// CHECK-LABEL: @heads_narrower_than_a_tile
// CHECK: nn.transpose {{.*}} {perm = [0, 2, 1, 3]}
func.func @heads_narrower_than_a_tile(%s: tensor<1x2x8x8x!quant.uniform<i8:f32, 0.5>>, %v: tensor<1x2x8x16x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x32x!quant.uniform<i8:f32, 0.5>> {
  %0 = nn.softmax %s {axis = 3} : tensor<1x2x8x8x!quant.uniform<i8:f32, 0.5>>
  %1 = nn.matmul %0, %v : tensor<1x2x8x16x!quant.uniform<i8:f32, 0.5>>
  %2 = nn.transpose %1 {perm = [0, 2, 1, 3]} : tensor<1x8x2x16x!quant.uniform<i8:f32, 0.5>>
  %3 = nn.reshape %2 {shape = [8, 32]} : tensor<8x32x!quant.uniform<i8:f32, 0.5>>
  func.return %3 : tensor<8x32x!quant.uniform<i8:f32, 0.5>>
}
