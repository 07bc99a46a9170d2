// RUN: fxdsl-opt %s -p 'apply-alternative{name=flatten-indices},apply-alternative{name=work-on-rows},apply-alternative{name=move-by-gather},apply-alternative{name=split-channels},apply-alternative{name=correct-quotient}' --no-locations | FileCheck %s

// CHECK-LABEL: @indices
// CHECK: nn.gather {{.*}} : tensor<6xf32>
// CHECK-NEXT: nn.reshape {{.*}} : tensor<2x3xf32>
func.func @indices(%table: tensor<9xf32>, %at: tensor<2x3xi32>) -> tensor<2x3xf32> {
  %y = nn.gather %table, %at {axis = 0} : tensor<2x3xf32>
  func.return %y : tensor<2x3xf32>
}

// CHECK-LABEL: @rows
// CHECK: nn.softmax {{.*}} {axis = 1} : tensor<6x4xf32>
func.func @rows(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %y = nn.softmax %x {axis = 2} : tensor<2x3x4xf32>
  func.return %y : tensor<2x3x4xf32>
}

// CHECK-LABEL: @channels
// CHECK-COUNT-4: nn.linear {{.*}} : tensor<3x2xf32>
// CHECK: nn.concat
func.func @channels(%x: tensor<3x5xf32>) -> tensor<3x8xf32> {
  %w = nn.constant dense<0.5> : tensor<8x5xf32>
  %y = nn.linear %x, %w : tensor<3x8xf32>
  func.return %y : tensor<3x8xf32>
}

// CHECK-LABEL: @move
// CHECK: nn.constant dense<[0, 3, 1, 4, 2, 5]>
// CHECK: nn.gather
func.func @move(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %y = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// Flat indices, a softmax on rows and a float division are left alone.
// CHECK-LABEL: @near_misses
// CHECK-NEXT: nn.gather
// CHECK-NEXT: nn.softmax
// CHECK-NEXT: nn.div
// CHECK-NEXT: func.return
func.func @near_misses(%table: tensor<9x4xf32>, %at: tensor<3xi32>) -> tensor<3x4xf32> {
  %a = nn.gather %table, %at {axis = 0} : tensor<3x4xf32>
  %b = nn.softmax %a {axis = 1} : tensor<3x4xf32>
  %y = nn.div %a, %b : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}
