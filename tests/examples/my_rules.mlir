// RUN: fxdsl-opt %s --load %examples/my_rules.py -p canonicalize --verify-numerics | filecheck %s

// CHECK-LABEL: @l2_norm
// CHECK: nn.rms_norm %x
// CHECK-SAME: {axes = [1], eps = 0.03125}
// CHECK-NOT: nn.rsqrt
func.func @l2_norm(%x: tensor<2x16xf32>) -> tensor<2x16xf32> {
  %eps = nn.constant dense<0.5> : tensor<f32>
  %0 = nn.mul %x, %x : tensor<2x16xf32>
  %1 = nn.sum %0 {axes = [1]} : tensor<2x1xf32>
  %2 = nn.add %1, %eps : tensor<2x1xf32>
  %3 = nn.rsqrt %2 : tensor<2x1xf32>
  %4 = nn.mul %3, %x : tensor<2x16xf32>
  func.return %4 : tensor<2x16xf32>
}

// A near miss: epsilon is an input.
// CHECK-LABEL: @variable_epsilon
// CHECK-NOT: nn.rms_norm
func.func @variable_epsilon(%x: tensor<2x16xf32>, %eps: tensor<f32>) -> tensor<2x16xf32> {
  %0 = nn.mul %x, %x : tensor<2x16xf32>
  %1 = nn.sum %0 {axes = [1]} : tensor<2x1xf32>
  %2 = nn.add %1, %eps : tensor<2x1xf32>
  %3 = nn.rsqrt %2 : tensor<2x1xf32>
  %4 = nn.mul %3, %x : tensor<2x16xf32>
  func.return %4 : tensor<2x16xf32>
}
