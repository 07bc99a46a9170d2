// RUN: fxdsl-opt %s -p reduce-one-axis,prod-by-halves,cumsum-by-doubling,argmax-to-amin,integer-matmul-to-sum | filecheck %s
// Reductions and scans in terms of simpler ones.

// CHECK-LABEL: @reduce_one_axis(
// CHECK: nn.sum {{.*}}{axes = [2]} : tensor<2x3x1xf32>
// CHECK: nn.sum {{.*}}{axes = [0]} : tensor<1x3x1xf32>
// CHECK-NEXT: func.return
func.func @reduce_one_axis(%0: tensor<2x3x4xf32>) -> tensor<1x3x1xf32> {
  %1 = nn.sum %0 {axes = [0, 2]} : tensor<1x3x1xf32>
  func.return %1 : tensor<1x3x1xf32>
}

// CHECK-LABEL: @reduce_one_axis.miss(
// CHECK: nn.sum {{.*}}{axes = [2]} : tensor<2x3x1xf32>
// CHECK-NEXT: func.return
func.func @reduce_one_axis.miss(%0: tensor<2x3x4xf32>) -> tensor<2x3x1xf32> {
  %1 = nn.sum %0 {axes = [2]} : tensor<2x3x1xf32>
  func.return %1 : tensor<2x3x1xf32>
}

// CHECK-LABEL: @prod_by_halves(
// CHECK: nn.pad {{.*}}{before = [0, 0], after = [0, 1], value = 1.0} : tensor<2x4xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 2} : tensor<2x2xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 2, stop = 4} : tensor<2x2xf32>
// CHECK: nn.mul {{.*}}: tensor<2x2xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 1} : tensor<2x1xf32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 1, stop = 2} : tensor<2x1xf32>
// CHECK: nn.mul {{.*}}: tensor<2x1xf32>
// CHECK-NEXT: func.return
func.func @prod_by_halves(%0: tensor<2x3xf32>) -> tensor<2x1xf32> {
  %1 = nn.prod %0 {axes = [1]} : tensor<2x1xf32>
  func.return %1 : tensor<2x1xf32>
}

// CHECK-LABEL: @cumsum_by_doubling(
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 2} : tensor<2x2xi32>
// CHECK: nn.pad {{.*}}{before = [0, 1], after = [0, 0]} : tensor<2x3xi32>
// CHECK: nn.add {{.*}}: tensor<2x3xi32>
// CHECK: nn.slice {{.*}}{axis = 1, start = 0, stop = 1} : tensor<2x1xi32>
// CHECK: nn.pad {{.*}}{before = [0, 2], after = [0, 0]} : tensor<2x3xi32>
// CHECK: nn.add {{.*}}: tensor<2x3xi32>
// CHECK-NEXT: func.return
func.func @cumsum_by_doubling(%0: tensor<2x3xi32>) -> tensor<2x3xi32> {
  %1 = nn.cumsum %0 {axis = 1} : tensor<2x3xi32>
  func.return %1 : tensor<2x3xi32>
}

// CHECK-LABEL: @argmax_to_amin(
// CHECK: nn.amax {{.*}}{axes = [0]} : tensor<1x2xi32>
// CHECK: nn.greater_equal {{.*}}: tensor<5x2xi1>
// CHECK: nn.select {{.*}}: tensor<5x2xi32>
// CHECK: nn.amin {{.*}}{axes = [0]} : tensor<1x2xi32>
// CHECK-NEXT: func.return
func.func @argmax_to_amin(%0: tensor<5x2xi32>) -> tensor<1x2xi32> {
  %1 = nn.argmax %0 {axis = 0, dtype = i32} : tensor<1x2xi32>
  func.return %1 : tensor<1x2xi32>
}

// CHECK-LABEL: @integer_matmul_to_sum(
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 1]} : tensor<2x3x1xi32>
// CHECK: nn.reshape {{.*}}{shape = [1, 3, 4]} : tensor<1x3x4xi32>
// CHECK: nn.mul {{.*}}: tensor<2x3x4xi32>
// CHECK: nn.sum {{.*}}{axes = [1]} : tensor<2x1x4xi32>
// CHECK: nn.reshape {{.*}}{shape = [2, 4]} : tensor<2x4xi32>
// CHECK-NEXT: func.return
func.func @integer_matmul_to_sum(%0: tensor<2x3xi32>, %1: tensor<3x4xi32>) -> tensor<2x4xi32> {
  %2 = nn.matmul %0, %1 : tensor<2x4xi32>
  func.return %2 : tensor<2x4xi32>
}

// CHECK-LABEL: @integer_matmul_to_sum.miss(
// CHECK: nn.matmul {{.*}}: tensor<2x4xf32>
// CHECK-NEXT: func.return
func.func @integer_matmul_to_sum.miss(%0: tensor<2x3xf32>, %1: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %2 = nn.matmul %0, %1 : tensor<2x4xf32>
  func.return %2 : tensor<2x4xf32>
}
