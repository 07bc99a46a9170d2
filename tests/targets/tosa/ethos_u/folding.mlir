// RUN: fxdsl-opt %s -p fold-norm-parameters | filecheck %s

// CHECK-LABEL: @unpadded
// CHECK: nn.layer_norm %{{[a-z0-9]+}} {
// CHECK: nn.constant dense<{{.*}}20.0
func.func @unpadded(%x: tensor<1x4x4x2xf32>) -> tensor<1x2x2x1xf32> {
  %g = nn.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %n = nn.layer_norm %x, %g, %g {axes = [3], eps = 1.0e-5} : tensor<1x4x4x2xf32>
  %w = nn.constant dense<1.0> : tensor<1x2x2x2xf32>
  %y = nn.conv %n, %w {strides = [2, 2], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}

// CHECK-LABEL: @padded
// CHECK: nn.layer_norm %{{.*}}, %{{.*}}, %
func.func @padded(%x: tensor<1x4x4x2xf32>) -> tensor<1x2x2x1xf32> {
  %g = nn.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %n = nn.layer_norm %x, %g, %g {axes = [3], eps = 1.0e-5} : tensor<1x4x4x2xf32>
  %w = nn.constant dense<1.0> : tensor<1x2x2x2xf32>
  %y = nn.conv %n, %w {strides = [2, 2], before = [1, 1], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}

// CHECK-LABEL: @batch_norm
// CHECK: nn.conv {{.*}}groups = 2
func.func @batch_norm(%x: tensor<1x2x4x2xf32>) -> tensor<1x2x4x2xf32> {
  %g = nn.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %s = nn.mul %x, %g : tensor<1x2x4x2xf32>
  %y = nn.add %s, %g : tensor<1x2x4x2xf32>
  func.return %y : tensor<1x2x4x2xf32>
}

// CHECK-LABEL: @scaled_by_row
// CHECK: nn.mul
func.func @scaled_by_row(%x: tensor<1x2x4x2xf32>) -> tensor<1x2x4x2xf32> {
  %g = nn.constant dense<[[[2.0]], [[3.0]]]> : tensor<2x1x1xf32>
  %s = nn.mul %x, %g : tensor<1x2x4x2xf32>
  %y = nn.add %s, %g : tensor<1x2x4x2xf32>
  func.return %y : tensor<1x2x4x2xf32>
}
