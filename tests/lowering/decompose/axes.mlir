// RUN: fxdsl-opt %s -p move-axis-last,normalize-last-axis,group-norm-to-2d | filecheck %s
// Axes moved to where targets have the op.

// CHECK-LABEL: @move_axis_last(
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1]} : tensor<2x4x3xf32>
// CHECK: nn.softmax {{.*}}{axis = 2} : tensor<2x4x3xf32>
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1]} : tensor<2x3x4xf32>
// CHECK-NEXT: func.return
func.func @move_axis_last(%0: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %1 = nn.softmax %0 {axis = 1} : tensor<2x3x4xf32>
  func.return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @move_axis_last.miss(
// CHECK: nn.softmax {{.*}}{axis = 2} : tensor<2x3x4xf32>
// CHECK-NEXT: func.return
func.func @move_axis_last.miss(%0: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %1 = nn.softmax %0 {axis = 2} : tensor<2x3x4xf32>
  func.return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @normalize_last_axis(
// CHECK: nn.reshape {{.*}}{shape = [8]} : tensor<8xf32>
// CHECK: nn.transpose {{.*}}{perm = [1, 0, 2]} : tensor<3x2x4xf32>
// CHECK: nn.reshape {{.*}}{shape = [3, 8]} : tensor<3x8xf32>
// CHECK: nn.layer_norm {{.*}}{axes = [1], eps = 1.0e-05} : tensor<3x8xf32>
// CHECK: nn.reshape {{.*}}{shape = [3, 2, 4]} : tensor<3x2x4xf32>
// CHECK: nn.transpose {{.*}}{perm = [1, 0, 2]} : tensor<2x3x4xf32>
// CHECK-NEXT: func.return
func.func @normalize_last_axis(%0: tensor<2x3x4xf32>, %1: tensor<2x4xf32>) -> tensor<2x3x4xf32> {
  %2 = nn.layer_norm %0, %1 {axes = [0, 2], eps = 1.0e-05} : tensor<2x3x4xf32>
  func.return %2 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @normalize_last_axis.miss(
// CHECK: nn.rms_norm {{.*}}{axes = [2], eps = 1.0e-05} : tensor<2x3x4xf32>
// CHECK-NEXT: func.return
func.func @normalize_last_axis.miss(%0: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %1 = nn.rms_norm %0 {axes = [2], eps = 1.0e-05} : tensor<2x3x4xf32>
  func.return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @group_norm_to_2d(
// CHECK: nn.reshape {{.*}}{shape = [2, 1, 5, 4]} : tensor<2x1x5x4xf32>
// CHECK: nn.group_norm {{.*}}{groups = 2, eps = 1.0e-05} : tensor<2x1x5x4xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 5, 4]} : tensor<2x5x4xf32>
// CHECK-NEXT: func.return
func.func @group_norm_to_2d(%0: tensor<2x5x4xf32>, %1: tensor<4xf32>) -> tensor<2x5x4xf32> {
  %2 = nn.group_norm %0, %1 {groups = 2, eps = 1.0e-05} : tensor<2x5x4xf32>
  func.return %2 : tensor<2x5x4xf32>
}

// CHECK-LABEL: @group_norm_to_2d.miss(
// CHECK: nn.group_norm {{.*}}{groups = 2, eps = 1.0e-05} : tensor<2x5x2x4xf32>
// CHECK-NEXT: func.return
func.func @group_norm_to_2d.miss(%0: tensor<2x5x2x4xf32>) -> tensor<2x5x2x4xf32> {
  %1 = nn.group_norm %0 {groups = 2, eps = 1.0e-05} : tensor<2x5x2x4xf32>
  func.return %1 : tensor<2x5x2x4xf32>
}
