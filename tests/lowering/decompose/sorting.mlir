// RUN: fxdsl-opt %s -p argsort-by-ranks,argsort-by-network | filecheck %s
// Sorting with comparisons alone.

// CHECK-LABEL: @argsort_by_ranks(
// CHECK-NOT: nn.argsort
// CHECK: nn.not
// CHECK: nn.greater
// CHECK: nn.equal
// CHECK: nn.and
// CHECK: nn.or
// CHECK: nn.sum
// CHECK: nn.select
// CHECK: nn.amax
func.func @argsort_by_ranks(%0: tensor<2x9xi32>) -> tensor<2x3xi32> {
  %1 = nn.argsort %0 {axis = 1, count = 3, descending = true, dtype = i32} : tensor<2x3xi32>
  func.return %1 : tensor<2x3xi32>
}

// CHECK-LABEL: @argsort_by_ranks.miss(
// CHECK: nn.argsort {{.*}}{axis = 0, count = 3, dtype = i32} : tensor<3x2xi32>
// CHECK-NEXT: func.return
func.func @argsort_by_ranks.miss(%0: tensor<9x2xf32>) -> tensor<3x2xi32> {
  %1 = nn.argsort %0 {axis = 0, count = 3, dtype = i32} : tensor<3x2xi32>
  func.return %1 : tensor<3x2xi32>
}

// CHECK-LABEL: @argsort_by_network(
// CHECK-NOT: nn.argsort
// CHECK: nn.equal
// CHECK: nn.not
// CHECK: nn.select
// CHECK: nn.pad
// CHECK: nn.slice
// CHECK: nn.greater
// CHECK: nn.and
// CHECK: nn.or
func.func @argsort_by_network(%0: tensor<2x300xf32>) -> tensor<2x300xi32> {
  %1 = nn.argsort %0 {axis = 1, count = 300, dtype = i32} : tensor<2x300xi32>
  func.return %1 : tensor<2x300xi32>
}
