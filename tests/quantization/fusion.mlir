// RUN: fxdsl-opt %s --split-input-file -p fuse-quantization | filecheck %s

// A layer and its ReLU take the result's type, across the views between them.
// CHECK-LABEL: @linear_relu
// CHECK: %[[X:.*]] = quant.quantize %x
// CHECK-NOT: quant.{{.*}}quantize
// CHECK: nn.linear {{.*}} : tensor<2x3x!quant.uniform<i8:f32, 0.25:-128>> loc("fc"("model.py":3:5))
// CHECK-NOT: quant.{{.*}}quantize
// CHECK: nn.clamp {{.*}} : tensor<3x2x!quant.uniform<i8:f32, 0.25:-128>>
// CHECK-NEXT: quant.dequantize
// CHECK-NEXT: func.return
func.func @linear_relu(%x: tensor<8xf32>) -> tensor<3x2xf32> {
  %0 = quant.quantize %x : tensor<8x!quant.uniform<i8:f32, 0.5:3>>
  %1 = quant.dequantize %0 : tensor<8xf32>
  %2 = nn.reshape %1 {shape = [2, 4]} : tensor<2x4xf32>
  %w = nn.constant dense<7> : tensor<3x4x!quant.uniform<i8:f32:0, {0.5, 0.25, 0.125}>>
  %b = nn.constant dense<[1, 2, 3]> : tensor<3x!quant.uniform<i32:f32:0, {0.25, 0.125, 0.0625}>>
  %3 = quant.dequantize %w : tensor<3x4xf32>
  %4 = quant.dequantize %b : tensor<3xf32>
  %5 = nn.linear %2, %3, %4 : tensor<2x3xf32> loc("fc"("model.py":3:5))
  %6 = nn.transpose %5 {perm = [1, 0]} : tensor<3x2xf32>
  %7 = nn.clamp %6 {min = 0.0} : tensor<3x2xf32>
  %8 = quant.quantize %7 : tensor<3x2x!quant.uniform<i8:f32, 0.25:-128>>
  %9 = quant.dequantize %8 : tensor<3x2xf32>
  func.return %9 : tensor<3x2xf32>
}

// -----

// Near miss: the quantizer left this layer's weight, and so the layer, in float.
// CHECK-LABEL: @float_weight
// CHECK: nn.linear {{.*}} : tensor<2x3xf32>
func.func @float_weight(%x: tensor<2x4x!quant.uniform<i8:f32, 0.5>>) -> tensor<2x3x!quant.uniform<i8:f32, 0.25>> {
  %0 = quant.dequantize %x : tensor<2x4xf32>
  %w = nn.constant dense<0.3> : tensor<3x4xf32>
  %1 = nn.linear %0, %w : tensor<2x3xf32>
  %2 = quant.quantize %1 : tensor<2x3x!quant.uniform<i8:f32, 0.25>>
  func.return %2 : tensor<2x3x!quant.uniform<i8:f32, 0.25>>
}

// -----

// Near miss: the result is also read unrounded.
// CHECK-LABEL: @float_user
// CHECK: nn.exp {{.*}} : tensor<4xf32>
// CHECK-NOT: nn.exp
func.func @float_user(%x: tensor<4x!quant.uniform<i8:f32, 0.5>>) -> (tensor<4xf32>, tensor<4x!quant.uniform<i8:f32, 0.25>>) {
  %0 = quant.dequantize %x : tensor<4xf32>
  %1 = nn.exp %0 : tensor<4xf32>
  %2 = quant.quantize %1 : tensor<4x!quant.uniform<i8:f32, 0.25>>
  func.return %1, %2 : tensor<4xf32>, tensor<4x!quant.uniform<i8:f32, 0.25>>
}

// -----

// Parts with other scales are requantized to the result's.
// CHECK-LABEL: @concat
// CHECK-NEXT: %[[B:.*]] = quant.quantize %b : tensor<2x!quant.uniform<i8:f32, 0.5>>
// CHECK-NEXT: nn.concat %a, %[[B]]
// CHECK-NEXT: func.return
func.func @concat(%a: tensor<2x!quant.uniform<i8:f32, 0.5>>, %b: tensor<2x!quant.uniform<i8:f32, 0.125>>) -> tensor<4x!quant.uniform<i8:f32, 0.5>> {
  %0 = quant.dequantize %a : tensor<2xf32>
  %1 = quant.dequantize %b : tensor<2xf32>
  %2 = nn.concat %0, %1 {axis = 0} : tensor<4xf32>
  %3 = quant.quantize %2 : tensor<4x!quant.uniform<i8:f32, 0.5>>
  func.return %3 : tensor<4x!quant.uniform<i8:f32, 0.5>>
}

// -----

// Near miss: the fill is not one of the operand's steps.
// CHECK-LABEL: @inexact_fill
// CHECK: nn.pad {{.*}} : tensor<4xf32>
func.func @inexact_fill(%x: tensor<2x!quant.uniform<i8:f32, 0.5>>) -> tensor<4xf32> {
  %0 = quant.dequantize %x : tensor<2xf32>
  %1 = nn.pad %0 {before = [1], after = [1], value = 0.3} : tensor<4xf32>
  func.return %1 : tensor<4xf32>
}

// -----

// A batch norm is a mul and an add. The tensor between them gets 16 bits that cover it.
// CHECK-LABEL: @batch_norm
// CHECK: nn.mul %x, {{.*}} : tensor<3x2x!quant.uniform<i16:f32, 0.0078127{{[0-9]*}}>>
// CHECK: nn.add {{.*}} : tensor<3x2x!quant.uniform<i8:f32, 2.0>>
func.func @batch_norm(%x: tensor<3x2x!quant.uniform<i8:f32, 0.5>>) -> tensor<3x2x!quant.uniform<i8:f32, 2.0>> {
  %0 = quant.dequantize %x : tensor<3x2xf32>
  %scale = nn.constant dense<[4.0, -1.0]> : tensor<2xf32>
  %shift = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %1 = nn.mul %0, %scale : tensor<3x2xf32>
  %2 = nn.add %1, %shift : tensor<3x2xf32>
  %3 = quant.quantize %2 : tensor<3x2x!quant.uniform<i8:f32, 2.0>>
  func.return %3 : tensor<3x2x!quant.uniform<i8:f32, 2.0>>
}

// -----

// 16 bits that are carried in int32 become 16 bits, and an argmax reads them as they are.
// CHECK-LABEL: @carried_in_int32
// CHECK-NEXT: %[[X:.*]] = quant.quantize %x : tensor<4x!quant.uniform<u16:f32, 0.5:100>>
// CHECK-NEXT: nn.argmax %[[X]]
func.func @carried_in_int32(%x: tensor<4xf32>) -> tensor<1xi64> {
  %0 = quant.quantize %x : tensor<4x!quant.uniform<i32<0:65535>:f32, 0.5:100>>
  %1 = quant.dequantize %0 : tensor<4xf32>
  %2 = nn.argmax %1 {axis = 0} : tensor<1xi64>
  func.return %2 : tensor<1xi64>
}

// -----

// A buffer that is only read rounded is stored rounded.
// CHECK-LABEL: @state
// CHECK-NOT: xf32>
// CHECK: nn.read_state dense<2> {{.*}} : tensor<2x!quant.uniform<i8:f32, 0.5>>
// CHECK-NEXT: %[[SUM:.*]] = nn.add
// CHECK-NEXT: nn.write_state %[[SUM]]
func.func @state(%x: tensor<2x!quant.uniform<i8:f32, 0.5>>) {
  %0 = nn.read_state dense<1.0> {name = "total"} : tensor<2xf32>
  %1 = quant.quantize %0 : tensor<2x!quant.uniform<i8:f32, 0.5>>
  %2 = quant.dequantize %1 : tensor<2xf32>
  %3 = quant.dequantize %x : tensor<2xf32>
  %4 = nn.add %2, %3 : tensor<2xf32>
  %5 = quant.quantize %4 : tensor<2x!quant.uniform<i8:f32, 0.5>>
  %6 = quant.dequantize %5 : tensor<2xf32>
  nn.write_state %6 {name = "total"}
  func.return
}
