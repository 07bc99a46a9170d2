// RUN: fxdsl-opt %s -p recompose-quantized,cancel-root-of-squares,fuse-linear-on-the-left | filecheck %s
// Quantized layers and spectra, from the steps that models write them in.

// CHECK-LABEL: @fold_scale_into_quantization(
// CHECK: nn.constant {{.*}}1.0, 2.0
// CHECK: nn.linear
// CHECK-NEXT: func.return
func.func @fold_scale_into_quantization(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = nn.constant dense<[[1, 2], [3, 4]]> : tensor<2x2x!quant.uniform<i8:f32, 0.5>>
  %d = quant.dequantize %w : tensor<2x2xf32>
  %y = nn.linear %x, %d : tensor<1x2xf32>
  %c = nn.constant dense<[2.0, 4.0]> : tensor<2xf32>
  %r = nn.mul %y, %c : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @fold_scale_into_quantization.miss(
// CHECK: nn.mul
func.func @fold_scale_into_quantization.miss(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = nn.constant dense<[[1, 2], [3, 4]]> : tensor<2x2x!quant.uniform<i8:f32, 0.5>>
  %d = quant.dequantize %w : tensor<2x2xf32>
  %y = nn.linear %x, %d : tensor<1x2xf32>
  %c = nn.constant dense<[2.0, -4.0]> : tensor<2xf32>
  %r = nn.mul %y, %c : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @cancel_batch_norm_scale(
// CHECK: nn.linear
// CHECK-NEXT: func.return
func.func @cancel_batch_norm_scale(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = nn.constant dense<[[1, 2], [3, 4]]> : tensor<2x2x!quant.uniform<i8:f32, 0.5>>
  %d = quant.dequantize %w : tensor<2x2xf32>
  %y = nn.linear %x, %d : tensor<1x2xf32>
  %c = nn.constant dense<[2.0, -4.0]> : tensor<2xf32>
  %z = nn.div %y, %c : tensor<1x2xf32>
  %r = nn.mul %z, %c : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @cancel_batch_norm_scale.miss(
// CHECK: nn.div
func.func @cancel_batch_norm_scale.miss(%x: tensor<1x2xf32>, %c: tensor<2xf32>) -> tensor<1x2xf32> {
  %w = nn.constant dense<[[1, 2], [3, 4]]> : tensor<2x2x!quant.uniform<i8:f32, 0.5>>
  %d = quant.dequantize %w : tensor<2x2xf32>
  %y = nn.linear %x, %d : tensor<1x2xf32>
  %z = nn.div %y, %c : tensor<1x2xf32>
  %r = nn.mul %z, %c : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @int8_matmul_to_linear(
// CHECK: quant.dequantize
// CHECK-NEXT: nn.linear
func.func @int8_matmul_to_linear(%q: tensor<1x2xi8>, %s: tensor<1x1xf32>) -> tensor<1x2xf32> {
  %w = nn.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %x = nn.cast %q {dtype = i32} : tensor<1x2xi32>
  %y = nn.matmul %x, %w : tensor<1x2xi32>
  %z = nn.cast %y {dtype = f32} : tensor<1x2xf32>
  %r = nn.mul %z, %s : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @int8_matmul_to_linear.miss(
// CHECK: nn.matmul
func.func @int8_matmul_to_linear.miss(%q: tensor<1x2xi8>, %s: tensor<1x1xf32>) -> tensor<1x2xf32> {
  %w = nn.constant dense<[[1, 2], [3, 400]]> : tensor<2x2xi32>
  %x = nn.cast %q {dtype = i32} : tensor<1x2xi32>
  %y = nn.matmul %x, %w : tensor<1x2xi32>
  %z = nn.cast %y {dtype = f32} : tensor<1x2xf32>
  %r = nn.mul %z, %s : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @cancel_integer_round_trip(
// CHECK: nn.clamp
// CHECK-NEXT: func.return
func.func @cancel_integer_round_trip(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %y = nn.round %x : tensor<1x2xf32>
  %z = nn.clamp %y {min = -128.0, max = 127.0} : tensor<1x2xf32>
  %q = nn.cast %z {dtype = i8} : tensor<1x2xi8>
  %r = nn.cast %q {dtype = f32} : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @cancel_integer_round_trip.miss(
// CHECK: nn.cast
func.func @cancel_integer_round_trip.miss(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %y = nn.neg %x : tensor<1x2xf32>
  %z = nn.clamp %y {min = -128.0, max = 127.0} : tensor<1x2xf32>
  %q = nn.cast %z {dtype = i8} : tensor<1x2xi8>
  %r = nn.cast %q {dtype = f32} : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @cancel_root_of_squares(
// CHECK: nn.add
// CHECK-NEXT: func.return
func.func @cancel_root_of_squares(%x: tensor<1x2xf32>, %y: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %a = nn.mul %x, %x : tensor<1x2xf32>
  %b = nn.mul %y, %y : tensor<1x2xf32>
  %c = nn.add %a, %b : tensor<1x2xf32>
  %d = nn.sqrt %c : tensor<1x2xf32>
  %r = nn.mul %d, %d : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @cancel_root_of_squares.miss(
// CHECK: nn.sqrt
func.func @cancel_root_of_squares.miss(%x: tensor<1x2xf32>, %y: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %a = nn.mul %x, %x : tensor<1x2xf32>
  %b = nn.mul %y, %x : tensor<1x2xf32>
  %c = nn.add %a, %b : tensor<1x2xf32>
  %d = nn.sqrt %c : tensor<1x2xf32>
  %r = nn.mul %d, %d : tensor<1x2xf32>
  func.return %r : tensor<1x2xf32>
}

// CHECK-LABEL: @fuse_linear_on_the_left(
// CHECK: nn.transpose
// CHECK-NEXT: nn.linear
// CHECK-NEXT: nn.transpose
func.func @fuse_linear_on_the_left(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = nn.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %r = nn.matmul %w, %x : tensor<2x2xf32>
  func.return %r : tensor<2x2xf32>
}

// CHECK-LABEL: @fuse_linear_on_the_left.miss(
// CHECK-NEXT: nn.matmul
func.func @fuse_linear_on_the_left.miss(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %r = nn.matmul %w, %x : tensor<2x2xf32>
  func.return %r : tensor<2x2xf32>
}
