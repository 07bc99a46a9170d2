// RUN: fxdsl-opt %s -p 'lower-for-ethos-u,lower-to-tosa,fuse-for-vela' | filecheck %s

// CHECK-LABEL: @planes
// CHECK-NOT: tosa.transpose
// CHECK: tosa.conv2d {{.*}} tensor<1x1x16x48xi32>
func.func @planes(%x: tensor<1x3x16x16xi8>) -> tensor<1x16x16x3xi8> {
  %y = nn.transpose %x {perm = [0, 2, 3, 1]} : tensor<1x16x16x3xi8>
  func.return %y : tensor<1x16x16x3xi8>
}

// CHECK-LABEL: @many_planes
// CHECK: tosa.transpose
func.func @many_planes(%x: tensor<1x16x16x16xi8>) -> tensor<1x16x16x16xi8> {
  %y = nn.transpose %x {perm = [0, 2, 3, 1]} : tensor<1x16x16x16xi8>
  func.return %y : tensor<1x16x16x16xi8>
}

// CHECK-LABEL: @four_axes
// CHECK-COUNT-2: tosa.transpose {{.*}}perms = [1, 0, 2]
func.func @four_axes(%x: tensor<2x3x4x16xi8>) -> tensor<2x4x3x16xi8> {
  %y = nn.transpose %x {perm = [0, 2, 1, 3]} : tensor<2x4x3x16xi8>
  func.return %y : tensor<2x4x3x16xi8>
}

// CHECK-LABEL: @channels
// CHECK-COUNT-3: tosa.maximum
// CHECK-NOT: tosa.reduce_max
func.func @channels(%x: tensor<4x5xi8>) -> tensor<4x1xi8> {
  %y = nn.amax %x {axes = [1]} : tensor<4x1xi8>
  func.return %y : tensor<4x1xi8>
}

// CHECK-LABEL: @rows
// CHECK: tosa.reduce_max
func.func @rows(%x: tensor<4x5xi8>) -> tensor<1x5xi8> {
  %y = nn.amax %x {axes = [0]} : tensor<1x5xi8>
  func.return %y : tensor<1x5xi8>
}

// CHECK-LABEL: @lone_rescale
// CHECK: tosa.add
// CHECK: tosa.rescale
func.func @lone_rescale(%x: tensor<8x!quant.uniform<i8:f32, 0.5>>) -> tensor<8x!quant.uniform<i8:f32, 0.25>> {
  %y = quant.quantize %x : tensor<8x!quant.uniform<i8:f32, 0.25>>
  func.return %y : tensor<8x!quant.uniform<i8:f32, 0.25>>
}

// CHECK-LABEL: @widened_twice
// CHECK-COUNT-2: tosa.rescale {{.*}}xi32>
// CHECK: tosa.mul
// CHECK-NOT: tosa.add
func.func @widened_twice(%x: tensor<8x!quant.uniform<i8:f32, 0.25:3>>) -> tensor<8x!quant.uniform<i8:f32, 0.5>> {
  %y = nn.mul %x, %x : tensor<8x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<8x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @short_rows
// CHECK: tosa.conv2d
func.func @short_rows(%x: tensor<16x2x12xi8>) -> tensor<16x12x2xi8> {
  %y = nn.transpose %x {perm = [0, 2, 1]} : tensor<16x12x2xi8>
  func.return %y : tensor<16x12x2xi8>
}

// CHECK-LABEL: @long_rows
// CHECK: tosa.transpose
func.func @long_rows(%x: tensor<16x2x300xi8>) -> tensor<16x300x2xi8> {
  %y = nn.transpose %x {perm = [0, 2, 1]} : tensor<16x300x2xi8>
  func.return %y : tensor<16x300x2xi8>
}

// CHECK-LABEL: @pixels
// CHECK: tosa.depthwise_conv2d
// CHECK: tosa.reduce_sum
func.func @pixels(%x: tensor<1x4x4x8x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x1x1x8x!quant.uniform<i8:f32, 0.5>> {
  %y = nn.mean %x {axes = [1, 2]} : tensor<1x1x1x8x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<1x1x1x8x!quant.uniform<i8:f32, 0.5>>
}

// A row of 300 could sum beyond int16, so the pixels are summed in rows of 120.
// CHECK-LABEL: @rows_beyond_int16
// CHECK: tosa.reshape {{.*}} : tensor<1x10x120x8x
// CHECK: tosa.depthwise_conv2d
// CHECK: tosa.reduce_sum
func.func @rows_beyond_int16(%x: tensor<1x4x300x8x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x1x1x8x!quant.uniform<i8:f32, 0.5>> {
  %y = nn.mean %x {axes = [1, 2]} : tensor<1x1x1x8x!quant.uniform<i8:f32, 0.5>>
  func.return %y : tensor<1x1x1x8x!quant.uniform<i8:f32, 0.5>>
}
