// RUN: fxdsl-opt %s -p not-to-sub,bitwise-by-bits,shift-by-bits,integer-pow-by-bits | filecheck %s
// Operations on bits in terms of arithmetic.

// CHECK-LABEL: @not_to_sub(
// CHECK: nn.sub {{.*}}: tensor<8xi32>
// CHECK-NEXT: func.return
func.func @not_to_sub(%0: tensor<8xi32>) -> tensor<8xi32> {
  %1 = nn.not %0 : tensor<8xi32>
  func.return %1 : tensor<8xi32>
}

// CHECK-LABEL: @not_to_sub.miss(
// CHECK: nn.not {{.*}}: tensor<8xi1>
// CHECK-NEXT: func.return
func.func @not_to_sub.miss(%0: tensor<8xi1>) -> tensor<8xi1> {
  %1 = nn.not %0 : tensor<8xi1>
  func.return %1 : tensor<8xi1>
}

// CHECK-LABEL: @bitwise_by_bits(
// CHECK-NOT: nn.and
// CHECK: nn.greater
// CHECK: nn.add
// CHECK: nn.div
// CHECK: nn.sub
// CHECK: nn.neg
// CHECK: nn.concat
// CHECK: nn.mul
// CHECK: nn.minimum
func.func @bitwise_by_bits(%0: tensor<8xi32>, %1: tensor<8xi32>) -> tensor<8xi32> {
  %2 = nn.and %0, %1 : tensor<8xi32>
  func.return %2 : tensor<8xi32>
}

// CHECK-LABEL: @bitwise_by_bits.miss(
// CHECK: nn.xor {{.*}}: tensor<8xi1>
// CHECK-NEXT: func.return
func.func @bitwise_by_bits.miss(%0: tensor<8xi1>, %1: tensor<8xi1>) -> tensor<8xi1> {
  %2 = nn.xor %0, %1 : tensor<8xi1>
  func.return %2 : tensor<8xi1>
}

// CHECK-LABEL: @shift_by_bits(
// CHECK-NOT: nn.shift_right
// CHECK: nn.greater
// CHECK: nn.minimum
// CHECK: nn.select
// CHECK: nn.gather
// CHECK: nn.add
// CHECK: nn.div
// CHECK: nn.sub
// CHECK: nn.neg
func.func @shift_by_bits(%0: tensor<8xi32>, %1: tensor<8xi32>) -> tensor<8xi32> {
  %2 = nn.shift_right %0, %1 : tensor<8xi32>
  func.return %2 : tensor<8xi32>
}

// CHECK-LABEL: @integer_pow_by_bits(
// CHECK-NOT: nn.pow
// CHECK: nn.abs
// CHECK: nn.greater
// CHECK: nn.add
// CHECK: nn.div
// CHECK: nn.sub
// CHECK: nn.neg
// CHECK: nn.concat
// CHECK: nn.mul
func.func @integer_pow_by_bits(%0: tensor<8xi32>, %1: tensor<8xi32>) -> tensor<8xi32> {
  %2 = nn.pow %0, %1 : tensor<8xi32>
  func.return %2 : tensor<8xi32>
}

// CHECK-LABEL: @integer_pow_by_bits.miss(
// CHECK: nn.pow {{.*}}: tensor<8xf32>
// CHECK-NEXT: func.return
func.func @integer_pow_by_bits.miss(%0: tensor<8xf32>, %1: tensor<8xf32>) -> tensor<8xf32> {
  %2 = nn.pow %0, %1 : tensor<8xf32>
  func.return %2 : tensor<8xf32>
}
