// RUN: fxdsl-opt %s -p recompose | filecheck %s

// CHECK-LABEL: @gelu(
// CHECK-NEXT: nn.gelu %x :
// CHECK-NEXT: func.return
func.func @gelu(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<2x4xf32>
  %2 = nn.constant dense<1.4142135> : tensor<f32>
  %3 = nn.div %x, %2 : tensor<2x4xf32>
  %4 = nn.erf %3 : tensor<2x4xf32>
  %5 = nn.constant dense<1.0> : tensor<f32>
  %6 = nn.add %5, %4 : tensor<2x4xf32>
  %7 = nn.mul %1, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @gelu_with_another_constant(
// CHECK-NOT: nn.gelu
func.func @gelu_with_another_constant(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<2x4xf32>
  %2 = nn.constant dense<1.4> : tensor<f32>
  %3 = nn.div %x, %2 : tensor<2x4xf32>
  %4 = nn.erf %3 : tensor<2x4xf32>
  %5 = nn.constant dense<1.0> : tensor<f32>
  %6 = nn.add %5, %4 : tensor<2x4xf32>
  %7 = nn.mul %1, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @tanh_gelu(
// CHECK-NEXT: nn.gelu %x {approximate = true}
// CHECK-NEXT: func.return
func.func @tanh_gelu(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %0, %x : tensor<2x4xf32>
  %2 = nn.constant dense<3.0> : tensor<f32>
  %3 = nn.pow %x, %2 : tensor<2x4xf32>
  %4 = nn.constant dense<0.044715> : tensor<f32>
  %5 = nn.mul %4, %3 : tensor<2x4xf32>
  %6 = nn.add %x, %5 : tensor<2x4xf32>
  %7 = nn.constant dense<0.7978846> : tensor<f32>
  %8 = nn.mul %7, %6 : tensor<2x4xf32>
  %9 = nn.tanh %8 : tensor<2x4xf32>
  %10 = nn.constant dense<1.0> : tensor<f32>
  %11 = nn.add %10, %9 : tensor<2x4xf32>
  %12 = nn.mul %1, %11 : tensor<2x4xf32>
  func.return %12 : tensor<2x4xf32>
}

// CHECK-LABEL: @silu(
// CHECK-NEXT: nn.silu %x
// CHECK-NEXT: func.return
func.func @silu(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<-1.0> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<2x4xf32>
  %2 = nn.exp %1 : tensor<2x4xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.add %3, %2 : tensor<2x4xf32>
  %5 = nn.constant dense<1.0> : tensor<f32>
  %6 = nn.div %5, %4 : tensor<2x4xf32>
  %7 = nn.mul %x, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @gate_by_another_value(
// CHECK-NOT: nn.silu
func.func @gate_by_another_value(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.sigmoid %y : tensor<2x4xf32>
  %1 = nn.mul %x, %0 : tensor<2x4xf32>
  func.return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @hardsigmoid(
// CHECK-NEXT: nn.hardsigmoid %x
// CHECK-NEXT: func.return
func.func @hardsigmoid(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<2x4xf32>
  %2 = nn.constant dense<0.0> : tensor<f32>
  %3 = nn.maximum %1, %2 : tensor<2x4xf32>
  %4 = nn.constant dense<6.0> : tensor<f32>
  %5 = nn.minimum %3, %4 : tensor<2x4xf32>
  %6 = nn.constant dense<6.0> : tensor<f32>
  %7 = nn.div %5, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @hardswish(
// CHECK-NEXT: nn.hardswish %x
// CHECK-NEXT: func.return
func.func @hardswish(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<2x4xf32>
  %2 = nn.constant dense<0.0> : tensor<f32>
  %3 = nn.maximum %1, %2 : tensor<2x4xf32>
  %4 = nn.constant dense<6.0> : tensor<f32>
  %5 = nn.minimum %3, %4 : tensor<2x4xf32>
  %6 = nn.mul %x, %5 : tensor<2x4xf32>
  %7 = nn.constant dense<6.0> : tensor<f32>
  %8 = nn.div %6, %7 : tensor<2x4xf32>
  func.return %8 : tensor<2x4xf32>
}

// CHECK-LABEL: @another_ramp(
// CHECK-NOT: nn.hardsigmoid
func.func @another_ramp(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<2x4xf32>
  %2 = nn.constant dense<0.0> : tensor<f32>
  %3 = nn.maximum %1, %2 : tensor<2x4xf32>
  %4 = nn.constant dense<6.0> : tensor<f32>
  %5 = nn.minimum %3, %4 : tensor<2x4xf32>
  %6 = nn.constant dense<6.0> : tensor<f32>
  %7 = nn.div %5, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @leaky_relu(
// CHECK-NEXT: nn.leaky_relu %x {slope = 0.25}
// CHECK-NEXT: func.return
func.func @leaky_relu(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.greater %x, %0 : tensor<2x4xi1>
  %2 = nn.constant dense<0.25> : tensor<f32>
  %3 = nn.mul %x, %2 : tensor<2x4xf32>
  %4 = nn.select %1, %x, %3 : tensor<2x4xf32>
  func.return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: @steep_maximum(
// CHECK-NOT: nn.leaky_relu
func.func @steep_maximum(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<2x4xf32>
  %2 = nn.maximum %x, %1 : tensor<2x4xf32>
  func.return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @elu(
// CHECK-NEXT: nn.elu %x {alpha = 0.5}
// CHECK-NEXT: func.return
func.func @elu(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.greater %x, %0 : tensor<2x4xi1>
  %2 = nn.exp %x : tensor<2x4xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.sub %2, %3 : tensor<2x4xf32>
  %5 = nn.constant dense<0.5> : tensor<f32>
  %6 = nn.mul %4, %5 : tensor<2x4xf32>
  %7 = nn.select %1, %x, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @softplus(
// CHECK-NEXT: nn.softplus %x
// CHECK-NEXT: func.return
func.func @softplus(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<20.0> : tensor<f32>
  %1 = nn.greater %x, %0 : tensor<2x4xi1>
  %2 = nn.exp %x : tensor<2x4xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<2x4xf32>
  %5 = nn.log %4 : tensor<2x4xf32>
  %6 = nn.select %1, %x, %5 : tensor<2x4xf32>
  func.return %6 : tensor<2x4xf32>
}

// CHECK-LABEL: @softplus_with_low_threshold(
// CHECK: nn.select
func.func @softplus_with_low_threshold(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.greater %x, %0 : tensor<2x4xi1>
  %2 = nn.exp %x : tensor<2x4xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<2x4xf32>
  %5 = nn.log %4 : tensor<2x4xf32>
  %6 = nn.select %1, %x, %5 : tensor<2x4xf32>
  func.return %6 : tensor<2x4xf32>
}

// CHECK-LABEL: @prelu(
// CHECK: nn.maximum
func.func @prelu(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.greater %x, %0 : tensor<3x2xi1>
  %2 = nn.constant dense<[0.25, -3.0]> : tensor<2xf32>
  %3 = nn.mul %x, %2 : tensor<3x2xf32>
  %4 = nn.select %1, %x, %3 : tensor<3x2xf32>
  func.return %4 : tensor<3x2xf32>
}

// CHECK-LABEL: @steep_prelu(
// CHECK: nn.select
func.func @steep_prelu(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.greater %x, %0 : tensor<3x2xi1>
  %2 = nn.constant dense<[0.25, 2.0]> : tensor<2xf32>
  %3 = nn.mul %x, %2 : tensor<3x2xf32>
  %4 = nn.select %1, %x, %3 : tensor<3x2xf32>
  func.return %4 : tensor<3x2xf32>
}
