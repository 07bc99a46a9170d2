// RUN: fxdsl-opt %s -p inline-control-flow | filecheck %s
// Branches and loops for targets without them. Only the bodies that are still called remain.

// CHECK-NOT: @root(
func.func private @root(%0: tensor<2xf32>) -> tensor<2xf32> {
  %1 = nn.sqrt %0 : tensor<2xf32>
  func.return %1 : tensor<2xf32>
}
func.func private @negative(%0: tensor<2xf32>) -> tensor<2xf32> {
  %1 = nn.neg %0 : tensor<2xf32>
  func.return %1 : tensor<2xf32>
}
// CHECK-LABEL: @below_two(
func.func private @below_two(%0: tensor<i32>, %1: tensor<2xf32>) -> tensor<i1> {
  %2 = nn.constant dense<2> : tensor<i32>
  %3 = nn.greater %2, %0 : tensor<i1>
  func.return %3 : tensor<i1>
}
func.func private @step(%0: tensor<i32>, %1: tensor<2xf32>) -> (tensor<i32>, tensor<2xf32>) {
  %2 = nn.constant dense<1> : tensor<i32>
  %3 = nn.add %0, %2 : tensor<i32>
  %4 = nn.tanh %1 : tensor<2xf32>
  func.return %3, %4 : tensor<i32>, tensor<2xf32>
}

// CHECK-LABEL: @cond_to_select(
// CHECK: %[[SAFE:.*]] = nn.select %0, %1,
// CHECK-NEXT: %[[ROOT:.*]] = nn.sqrt %[[SAFE]]
// CHECK-NEXT: %[[NEGATIVE:.*]] = nn.neg %1
// CHECK-NEXT: nn.select %0, %[[ROOT]], %[[NEGATIVE]]
func.func @cond_to_select(%0: tensor<i1>, %1: tensor<2xf32>) -> tensor<2xf32> {
  %2 = nn.cond %0, %1 {if_true = "root", if_false = "negative"} : tensor<2xf32>
  func.return %2 : tensor<2xf32>
}

// CHECK-LABEL: @unroll_loop(
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: func.return
func.func @unroll_loop(%0: tensor<2xf32>) -> tensor<2xf32> {
  %1 = nn.constant dense<0> : tensor<i32>
  %2, %3 = nn.while_loop %1, %0 {test = "below_two", body = "step"} : tensor<i32>, tensor<2xf32>
  func.return %3 : tensor<2xf32>
}

// CHECK-LABEL: @unroll_loop.miss(
// CHECK-NEXT: nn.while_loop
// CHECK-NEXT: func.return
func.func @unroll_loop.miss(%0: tensor<2xf32>, %1: tensor<i32>) -> tensor<2xf32> {
  %2, %3 = nn.while_loop %1, %0 {test = "below_two", body = "step"} : tensor<i32>, tensor<2xf32>
  func.return %3 : tensor<2xf32>
}

// CHECK-LABEL: @join_scattered_rows(
// CHECK-NEXT: nn.concat %1, %2 {axis = 0}
func.func @join_scattered_rows(%0: tensor<2xf32>, %1: tensor<1xf32>, %2: tensor<1xf32>) -> tensor<2xf32> {
  %3 = nn.constant dense<[0]> : tensor<1xi32>
  %4 = nn.constant dense<[1]> : tensor<1xi32>
  %5 = nn.scatter %0, %3, %1 {axis = 0} : tensor<2xf32>
  %6 = nn.scatter %5, %4, %2 {axis = 0} : tensor<2xf32>
  func.return %6 : tensor<2xf32>
}

// CHECK-LABEL: @join_scattered_rows.miss(
// CHECK: nn.scatter
func.func @join_scattered_rows.miss(%0: tensor<2xf32>, %1: tensor<1xf32>) -> tensor<2xf32> {
  %2 = nn.constant dense<[1]> : tensor<1xi32>
  %3 = nn.scatter %0, %2, %1 {axis = 0} : tensor<2xf32>
  func.return %3 : tensor<2xf32>
}
