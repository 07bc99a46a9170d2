// RUN: fxdsl-opt %s -p fold-empty,scatter-nothing,weigh-nothing | filecheck %s
// Ops on tensors with no elements.

// CHECK-LABEL: @fold_empty(
// CHECK: nn.constant {{.*}}: tensor<2x1xf32>
// CHECK-NEXT: func.return
func.func @fold_empty(%0: tensor<2x0xf32>) -> tensor<2x1xf32> {
  %1 = nn.prod %0 {axes = [1]} : tensor<2x1xf32>
  func.return %1 : tensor<2x1xf32>
}

// CHECK-LABEL: @fold_empty.result(
// CHECK: nn.constant {{.*}}: tensor<0x3xf32>
// CHECK-NEXT: func.return
func.func @fold_empty.result(%0: tensor<0x3xf32>, %1: tensor<3xf32>) -> tensor<0x3xf32> {
  %2 = nn.add %0, %1 : tensor<0x3xf32>
  func.return %2 : tensor<0x3xf32>
}

// CHECK-LABEL: @fold_empty.miss(
// CHECK: nn.gather {{.*}}{axis = 0} : tensor<2xf32>
// CHECK-NEXT: func.return
func.func @fold_empty.miss(%0: tensor<0xf32>, %1: tensor<3xf32>) -> tensor<2xf32> {
  %2 = nn.constant dense<[2, 0]> : tensor<2xi32>
  %3 = nn.gather %1, %2 {axis = 0} : tensor<2xf32>
  func.return %3 : tensor<2xf32>
}

// CHECK-LABEL: @scatter_nothing(
// CHECK-NEXT: func.return %0
func.func @scatter_nothing(%0: tensor<3xf32>, %1: tensor<0xi32>, %2: tensor<0xf32>) -> tensor<3xf32> {
  %3 = nn.scatter %0, %1, %2 {axis = 0} : tensor<3xf32>
  func.return %3 : tensor<3xf32>
}

// CHECK-LABEL: @scatter_nothing.miss(
// CHECK: nn.scatter {{.*}}{axis = 0} : tensor<3xf32>
// CHECK-NEXT: func.return
func.func @scatter_nothing.miss(%0: tensor<3xf32>, %1: tensor<1xf32>) -> tensor<3xf32> {
  %2 = nn.constant dense<1> : tensor<1xi32>
  %3 = nn.scatter %0, %2, %1 {axis = 0} : tensor<3xf32>
  func.return %3 : tensor<3xf32>
}

// CHECK-LABEL: @weigh_nothing(
// CHECK: nn.broadcast {{.*}}{shape = [2, 3]} : tensor<2x3xf32>
// CHECK-NEXT: func.return
func.func @weigh_nothing(%0: tensor<2x0xf32>, %1: tensor<3x0xf32>, %2: tensor<3xf32>) -> tensor<2x3xf32> {
  %3 = nn.linear %0, %1, %2 : tensor<2x3xf32>
  func.return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @weigh_nothing.miss(
// CHECK: nn.linear {{.*}}: tensor<2x3xf32>
// CHECK-NEXT: func.return
func.func @weigh_nothing.miss(%0: tensor<2x1xf32>, %1: tensor<3x1xf32>, %2: tensor<3xf32>) -> tensor<2x3xf32> {
  %3 = nn.linear %0, %1, %2 : tensor<2x3xf32>
  func.return %3 : tensor<2x3xf32>
}
