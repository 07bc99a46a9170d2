// RUN: fxdsl-opt %s --load %examples/two_roots.py --canonicalize --verify-numerics --no-locations | filecheck %s

// CHECK-LABEL: @block
// CHECK: %[[SUM:.*]], %[[NORM:.*]] = my.add_rms_norm %a, %b, %scale {eps = 0.5}
// CHECK-NEXT: nn.exp %[[SUM]]
// CHECK-NEXT: %[[W:.*]] = nn.concat %wq, %wk, %wv {axis = 0}
// CHECK-NEXT: nn.linear %[[NORM]], %[[W]] : tensor<2x10xf32>
// CHECK-NEXT: {axis = 1, start = 0, stop = 4}
// CHECK-NEXT: {axis = 1, start = 4, stop = 7}
// CHECK-NEXT: {axis = 1, start = 7, stop = 10}
func.func @block(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>, %scale: tensor<4xf32>, %wq: tensor<4x4xf32>, %wk: tensor<3x4xf32>, %wv: tensor<3x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x3xf32>, tensor<2x3xf32>) {
  %sum = nn.add %a, %b : tensor<2x4xf32>
  %early = nn.exp %sum : tensor<2x4xf32>
  %norm = nn.rms_norm %sum, %scale {axes = [1], eps = 0.5} : tensor<2x4xf32>
  %q = nn.linear %norm, %wq : tensor<2x4xf32>
  %k = nn.linear %norm, %wk : tensor<2x3xf32>
  %v = nn.linear %norm, %wv : tensor<2x3xf32>
  func.return %early, %q, %k, %v : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x3xf32>, tensor<2x3xf32>
}

// The scale is computed from the sum, so the fused op would need its own result.
// CHECK-LABEL: @cycle
// CHECK-NOT: my.add_rms_norm
func.func @cycle(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %sum = nn.add %a, %b : tensor<4xf32>
  %scale = nn.tanh %sum : tensor<4xf32>
  %norm = nn.rms_norm %sum, %scale {axes = [0], eps = 0.5} : tensor<4xf32>
  func.return %norm : tensor<4xf32>
}
