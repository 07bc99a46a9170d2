// RUN: fxdsl-opt %s -p decompose{ops=layer_norm,rms_norm,softmax} | filecheck %s

// CHECK-LABEL: @layer_norm(
// CHECK-NEXT: nn.mean %x {axes = [1, 2]}
// CHECK-NEXT: nn.sub
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.mean
// CHECK-NEXT: dense<1.0e-05>
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.rsqrt
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.mul %{{.*}}, %scale
// CHECK-NEXT: nn.add %{{.*}}, %shift
func.func @layer_norm(%x: tensor<2x3x4xf32>, %scale: tensor<3x4xf32>, %shift: tensor<3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.layer_norm %x, %scale, %shift {axes = [1, 2], eps = 1.0e-05} : tensor<2x3x4xf32>
  func.return %0 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @half_precision_computes_wide(
// CHECK-NEXT: nn.cast %x {dtype = f32}
// CHECK: nn.rsqrt
// CHECK: nn.cast %{{.*}} {dtype = f16}
func.func @half_precision_computes_wide(%x: tensor<2x4xf16>) -> tensor<2x4xf16> {
  %0 = nn.rms_norm %x {axes = [1], eps = 1.0e-06} : tensor<2x4xf16>
  func.return %0 : tensor<2x4xf16>
}

// CHECK-LABEL: @softmax(
// CHECK-NEXT: nn.amax
// CHECK-NEXT: nn.sub
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.sum
func.func @softmax(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.softmax %x {axis = 1} : tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @op_that_is_not_listed_stays(
// CHECK-NEXT: nn.gelu
func.func @op_that_is_not_listed_stays(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.gelu %x : tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}
