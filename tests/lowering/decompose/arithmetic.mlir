// RUN: fxdsl-opt %s -p neg-to-mul,abs-to-maximum,clamp-to-maximum,div-to-reciprocal,sqrt-to-rsqrt,ceil-to-floor,round-to-floor,erf-to-tanh,atan-to-polynomial,pow-by-squaring,pow-to-exp | filecheck %s
// Elementwise functions in terms of each other.

// CHECK-LABEL: @neg_to_mul(
// CHECK: nn.mul {{.*}}: tensor<16xf32>
// CHECK-NEXT: func.return
func.func @neg_to_mul(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.neg %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @abs_to_maximum(
// CHECK: nn.neg {{.*}}: tensor<16xf32>
// CHECK: nn.maximum {{.*}}: tensor<16xf32>
// CHECK-NEXT: func.return
func.func @abs_to_maximum(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.abs %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @sqrt_to_rsqrt(
// CHECK: nn.rsqrt {{.*}}: tensor<16xf32>
// CHECK: nn.reciprocal {{.*}}: tensor<16xf32>
// CHECK-NEXT: func.return
func.func @sqrt_to_rsqrt(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.sqrt %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @ceil_to_floor(
// CHECK: nn.neg {{.*}}: tensor<16xf32>
// CHECK: nn.floor {{.*}}: tensor<16xf32>
// CHECK: nn.neg {{.*}}: tensor<16xf32>
// CHECK-NEXT: func.return
func.func @ceil_to_floor(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.ceil %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @round_to_floor(
// CHECK-NOT: nn.round
// CHECK: nn.floor
// CHECK: nn.sub
// CHECK: nn.greater
// CHECK: nn.equal
// CHECK: nn.mul
// CHECK: nn.and
// CHECK: nn.or
// CHECK: nn.add
func.func @round_to_floor(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.round %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @erf_to_tanh(
// CHECK-NOT: nn.erf
// CHECK: nn.clamp
// CHECK: nn.mul
// CHECK: nn.add
// CHECK: nn.tanh
func.func @erf_to_tanh(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.erf %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @atan_to_polynomial(
// CHECK-NOT: nn.atan
// CHECK: nn.abs
// CHECK: nn.greater
// CHECK: nn.reciprocal
// CHECK: nn.select
// CHECK: nn.mul
// CHECK: nn.add
// CHECK: nn.sub
func.func @atan_to_polynomial(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.atan %0 : tensor<16xf32>
  func.return %1 : tensor<16xf32>
}

// CHECK-LABEL: @neg_to_mul.miss(
// CHECK: nn.neg {{.*}}: tensor<16x!quant
// CHECK-NEXT: func.return
func.func @neg_to_mul.miss(%0: tensor<16x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<16x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.neg %0 : tensor<16x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<16x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @clamp_to_maximum(
// CHECK: nn.maximum {{.*}}: tensor<16xi32>
// CHECK-NEXT: func.return
func.func @clamp_to_maximum(%0: tensor<16xi32>) -> tensor<16xi32> {
  %1 = nn.clamp %0 {min = 2.0} : tensor<16xi32>
  func.return %1 : tensor<16xi32>
}

// CHECK-LABEL: @div_to_reciprocal(
// CHECK: nn.reciprocal {{.*}}: tensor<16xf32>
// CHECK: nn.mul {{.*}}: tensor<16xf32>
// CHECK-NEXT: func.return
func.func @div_to_reciprocal(%0: tensor<16xf32>, %1: tensor<16xf32>) -> tensor<16xf32> {
  %2 = nn.div %0, %1 : tensor<16xf32>
  func.return %2 : tensor<16xf32>
}

// CHECK-LABEL: @div_to_reciprocal.miss(
// CHECK: nn.div {{.*}}: tensor<16xi32>
// CHECK-NEXT: func.return
func.func @div_to_reciprocal.miss(%0: tensor<16xi32>, %1: tensor<16xi32>) -> tensor<16xi32> {
  %2 = nn.div %0, %1 : tensor<16xi32>
  func.return %2 : tensor<16xi32>
}

// CHECK-LABEL: @pow_by_squaring(
// CHECK: nn.reciprocal {{.*}}: tensor<16xf32>
// CHECK: nn.mul {{.*}}: tensor<16xf32>
// CHECK: nn.mul {{.*}}: tensor<16xf32>
// CHECK: nn.mul {{.*}}: tensor<16xf32>
// CHECK-NEXT: func.return
func.func @pow_by_squaring(%0: tensor<16xf32>) -> tensor<16xf32> {
  %1 = nn.constant dense<-5.0> : tensor<f32>
  %2 = nn.pow %0, %1 : tensor<16xf32>
  func.return %2 : tensor<16xf32>
}

// CHECK-LABEL: @pow_to_exp(
// CHECK-NOT: nn.pow
// CHECK: nn.floor
// CHECK: nn.equal
// CHECK: nn.or
// CHECK: nn.abs
// CHECK: nn.select
// CHECK: nn.log
// CHECK: nn.mul
// CHECK: nn.exp
func.func @pow_to_exp(%0: tensor<16xf32>, %1: tensor<16xf32>) -> tensor<16xf32> {
  %2 = nn.pow %0, %1 : tensor<16xf32>
  func.return %2 : tensor<16xf32>
}

// CHECK-LABEL: @pow_to_exp.miss(
// CHECK: nn.pow {{.*}}: tensor<16xi32>
// CHECK-NEXT: func.return
func.func @pow_to_exp.miss(%0: tensor<16xi32>, %1: tensor<16xi32>) -> tensor<16xi32> {
  %2 = nn.pow %0, %1 : tensor<16xi32>
  func.return %2 : tensor<16xi32>
}
