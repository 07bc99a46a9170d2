// RUN: fxdsl-opt %s -p reshape-windows,reshape-heads | filecheck %s

// CHECK-LABEL: @stem
// CHECK: nn.reshape {{.*}} tensor<1x16x8x6x
// CHECK: nn.conv {{.*}}strides = [2, 1], before = [3, 2], after = [2, 1]
func.func @stem(%x: tensor<1x16x16x3x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x8x8x8x!quant.uniform<i8:f32, 0.5>> {
  %w = nn.constant dense<1> : tensor<8x7x7x3x!quant.uniform<i8:f32, 0.5>>
  %y = nn.conv %x, %w {strides = [2, 2], before = [3, 3], after = [2, 2], dilations = [1, 1]} : tensor<1x8x8x8x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<1x8x8x8x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @enough_channels
// CHECK-NOT: nn.reshape
// CHECK: nn.conv {{.*}}strides = [2, 2]
func.func @enough_channels(%x: tensor<1x16x16x16x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x8x8x8x!quant.uniform<i8:f32, 0.5>> {
  %w = nn.constant dense<1> : tensor<8x7x7x16x!quant.uniform<i8:f32, 0.5>>
  %y = nn.conv %x, %w {strides = [2, 2], before = [3, 3], after = [2, 2], dilations = [1, 1]} : tensor<1x8x8x8x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<1x8x8x8x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @patches
// CHECK-NOT: nn.transpose
// CHECK: nn.conv {{.*}}strides = [1, 1]{{.*}} tensor<4x1x4x8x
func.func @patches(%x: tensor<1x16x16x3x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x4x4x8x!quant.uniform<i8:f32, 0.5>> {
  %w = nn.constant dense<1> : tensor<8x4x4x3x!quant.uniform<i8:f32, 0.5>>
  %y = nn.conv %x, %w {strides = [4, 4], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x4x4x8x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<1x4x4x8x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @merged_heads
// CHECK-NOT: nn.transpose
// CHECK: nn.conv {{.*}} tensor<1x1x8x256x
func.func @merged_heads(%x: tensor<1x4x8x16x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x256x!quant.uniform<i8:f32, 0.5>> {
  %t = nn.transpose %x {perm = [0, 2, 1, 3]} : tensor<1x8x4x16x!quant.uniform<i8:f32, 0.5>>
  %r = nn.reshape %t {shape = [8, 64]} : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
  %w = nn.constant dense<1> : tensor<256x64x!quant.uniform<i8:f32, 0.5>>
  %y = nn.linear %r, %w : tensor<8x256x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<8x256x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @too_few_heads
// CHECK: nn.transpose
// CHECK: nn.linear
func.func @too_few_heads(%x: tensor<1x2x8x16x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x256x!quant.uniform<i8:f32, 0.5>> {
  %t = nn.transpose %x {perm = [0, 2, 1, 3]} : tensor<1x8x2x16x!quant.uniform<i8:f32, 0.5>>
  %r = nn.reshape %t {shape = [8, 32]} : tensor<8x32x!quant.uniform<i8:f32, 0.5>>
  %w = nn.constant dense<1> : tensor<256x32x!quant.uniform<i8:f32, 0.5>>
  %y = nn.linear %r, %w : tensor<8x256x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<8x256x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @fused_linear
// CHECK: nn.linear {{.*}} tensor<8x64x
// CHECK-NOT: nn.slice
func.func @fused_linear(%x: tensor<8x16x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x64x!quant.uniform<i8:f32, 0.5>> {
  %w = nn.constant dense<1> : tensor<128x16x!quant.uniform<i8:f32, 0.5>>
  %l = nn.linear %x, %w : tensor<8x128x!quant.uniform<i8:f32, 0.5>>
  %a = nn.slice %l {axis = 1, start = 0, stop = 64} : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
  %b = nn.slice %l {axis = 1, start = 64, stop = 128} : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
  %y = nn.mul %a, %b : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<8x64x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @overlapping_slices
// CHECK: nn.linear {{.*}} tensor<8x128x
// CHECK-COUNT-2: nn.slice
func.func @overlapping_slices(%x: tensor<8x16x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x96x!quant.uniform<i8:f32, 0.5>> {
  %w = nn.constant dense<1> : tensor<128x16x!quant.uniform<i8:f32, 0.5>>
  %l = nn.linear %x, %w : tensor<8x128x!quant.uniform<i8:f32, 0.5>>
  %a = nn.slice %l {axis = 1, start = 0, stop = 96} : tensor<8x96x!quant.uniform<i8:f32, 0.5>>
  %b = nn.slice %l {axis = 1, start = 32, stop = 128} : tensor<8x96x!quant.uniform<i8:f32, 0.5>>
  %y = nn.mul %a, %b : tensor<8x96x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<8x96x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @projected_query
// CHECK: nn.linear {{.*}} tensor<1x1x8x64x
// CHECK: nn.concat
// CHECK-NOT: nn.transpose
func.func @projected_query(%x: tensor<8x16x!quant.uniform<i8:f32, 0.5>>, %k: tensor<1x2x8x64x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x2x8x64x!quant.uniform<i8:f32, 0.5>> {
  %w = nn.constant dense<1> : tensor<128x16x!quant.uniform<i8:f32, 0.5>>
  %l = nn.linear %x, %w : tensor<8x128x!quant.uniform<i8:f32, 0.5>>
  %r = nn.reshape %l {shape = [1, 8, 2, 64]} : tensor<1x8x2x64x!quant.uniform<i8:f32, 0.5>>
  %q = nn.transpose %r {perm = [0, 2, 1, 3]} : tensor<1x2x8x64x!quant.uniform<i8:f32, 0.5>>
  %y = nn.attention %q, %k, %k {scale = 0.125} : tensor<1x2x8x64x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<1x2x8x64x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @overlapping_pool
// CHECK: kernel = [5, 1]
// CHECK-NEXT: kernel = [1, 5]
func.func @overlapping_pool(%x: tensor<1x9x9x8xi8>) -> tensor<1x5x5x8xi8> {
  %y = nn.max_pool %x {kernel = [5, 5], strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x5x5x8xi8>
  func.return %y : tensor<1x5x5x8xi8>
}

// CHECK-LABEL: @strided_pool
// CHECK: kernel = [3, 3]
func.func @strided_pool(%x: tensor<1x9x9x8xi8>) -> tensor<1x4x4x8xi8> {
  %y = nn.max_pool %x {kernel = [3, 3], strides = [2, 2], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x4x4x8xi8>
  func.return %y : tensor<1x4x4x8xi8>
}
