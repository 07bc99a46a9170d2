// RUN: fxdsl-opt %s -p recompose | filecheck %s

// CHECK-LABEL: @linear(
// CHECK-NEXT: nn.linear %x, %w, %b : tensor<2x3x5xf32>
// CHECK-NEXT: func.return
func.func @linear(%x: tensor<2x3x4xf32>, %w: tensor<5x4xf32>, %b: tensor<5xf32>) -> tensor<2x3x5xf32> {
  %0 = nn.reshape %x {shape = [6, 4]} : tensor<6x4xf32>
  %1 = nn.transpose %w {perm = [1, 0]} : tensor<4x5xf32>
  %2 = nn.matmul %0, %1 : tensor<6x5xf32>
  %3 = nn.add %2, %b : tensor<6x5xf32>
  %4 = nn.reshape %3 {shape = [2, 3, 5]} : tensor<2x3x5xf32>
  func.return %4 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @linear_from_bmm(
// CHECK-NEXT: nn.constant {{.*}} : tensor<2x4xf32>
// CHECK-NEXT: nn.linear %x
// CHECK-NEXT: func.return
func.func @linear_from_bmm(%x: tensor<2x3x4xf32>) -> tensor<2x3x2xf32> {
  %0 = nn.constant dense<[[2.0, 3.0], [4.0, 5.0], [6.0, 7.0], [8.0, 9.0]]> : tensor<4x2xf32>
  %1 = nn.broadcast %0 {shape = [2, 4, 2]} : tensor<2x4x2xf32>
  %2 = nn.matmul %x, %1 : tensor<2x3x2xf32>
  func.return %2 : tensor<2x3x2xf32>
}

// CHECK-LABEL: @batch_of_matrices_stays(
// CHECK: nn.matmul
func.func @batch_of_matrices_stays(%x: tensor<2x3x4xf32>) -> tensor<2x3x2xf32> {
  %0 = nn.constant dense<[[[2.0, 3.0], [4.0, 5.0], [6.0, 7.0], [8.0, 9.0]], [[10.0, 11.0], [12.0, 13.0], [14.0, 15.0], [16.0, 17.0]]]> : tensor<2x4x2xf32>
  %1 = nn.matmul %x, %0 : tensor<2x3x2xf32>
  func.return %1 : tensor<2x3x2xf32>
}

// CHECK-LABEL: @batch_unflattens(
// CHECK-NEXT: nn.matmul %a, %b
// CHECK-NEXT: func.return
func.func @batch_unflattens(%a: tensor<2x3x4x4xf32>, %b: tensor<2x3x4x4xf32>) -> tensor<2x3x4x4xf32> {
  %0 = nn.reshape %a {shape = [6, 4, 4]} : tensor<6x4x4xf32>
  %1 = nn.reshape %b {shape = [6, 4, 4]} : tensor<6x4x4xf32>
  %2 = nn.matmul %0, %1 : tensor<6x4x4xf32>
  %3 = nn.reshape %2 {shape = [2, 3, 4, 4]} : tensor<2x3x4x4xf32>
  func.return %3 : tensor<2x3x4x4xf32>
}

// CHECK-LABEL: @attention(
// CHECK-NEXT: nn.attention %q, %k, %v, %mask {scale = 0.125}
// CHECK-NEXT: func.return
func.func @attention(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x3x4xf32>, %v: tensor<1x2x3x4xf32>, %mask: tensor<3x3xf32>) -> tensor<1x2x3x4xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %q, %0 : tensor<1x2x3x4xf32>
  %2 = nn.transpose %k {perm = [0, 1, 3, 2]} : tensor<1x2x4x3xf32>
  %3 = nn.matmul %1, %2 : tensor<1x2x3x3xf32>
  %4 = nn.constant dense<4.0> : tensor<f32>
  %5 = nn.div %3, %4 : tensor<1x2x3x3xf32>
  %6 = nn.broadcast %mask {shape = [1, 2, 3, 3]} : tensor<1x2x3x3xf32>
  %7 = nn.add %5, %6 : tensor<1x2x3x3xf32>
  %8 = nn.softmax %7 {axis = 3} : tensor<1x2x3x3xf32>
  %9 = nn.matmul %8, %v : tensor<1x2x3x4xf32>
  func.return %9 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @mask_of_zeros(
// CHECK-NEXT: nn.attention %q, %k, %v {scale
func.func @mask_of_zeros(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x3x4xf32>, %v: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = nn.constant dense<0.0> : tensor<3x3xf32>
  %1 = nn.attention %q, %k, %v, %0 {scale = 1.0} : tensor<1x2x3x4xf32>
  func.return %1 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @grouped_query(
// CHECK-NEXT: nn.attention %q, %k, %v {scale = 1.0}
// CHECK-NEXT: func.return
func.func @grouped_query(%q: tensor<1x4x3x4xf32>, %k: tensor<1x2x3x4xf32>, %v: tensor<1x2x3x4xf32>) -> tensor<1x4x3x4xf32> {
  %0 = nn.reshape %k {shape = [1, 2, 1, 3, 4]} : tensor<1x2x1x3x4xf32>
  %1 = nn.broadcast %0 {shape = [1, 2, 2, 3, 4]} : tensor<1x2x2x3x4xf32>
  %2 = nn.reshape %1 {shape = [1, 4, 3, 4]} : tensor<1x4x3x4xf32>
  %3 = nn.transpose %2 {perm = [0, 1, 3, 2]} : tensor<1x4x4x3xf32>
  %4 = nn.matmul %q, %3 : tensor<1x4x3x3xf32>
  %5 = nn.softmax %4 {axis = 3} : tensor<1x4x3x3xf32>
  %6 = nn.reshape %v {shape = [1, 2, 1, 3, 4]} : tensor<1x2x1x3x4xf32>
  %7 = nn.broadcast %6 {shape = [1, 2, 2, 3, 4]} : tensor<1x2x2x3x4xf32>
  %8 = nn.reshape %7 {shape = [1, 4, 3, 4]} : tensor<1x4x3x4xf32>
  %9 = nn.matmul %5, %8 : tensor<1x4x3x4xf32>
  func.return %9 : tensor<1x4x3x4xf32>
}

// CHECK-LABEL: @softmax_over_the_queries(
// CHECK-NOT: nn.attention
func.func @softmax_over_the_queries(%q: tensor<1x2x3x4xf32>, %k: tensor<1x2x3x4xf32>, %v: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = nn.transpose %k {perm = [0, 1, 3, 2]} : tensor<1x2x4x3xf32>
  %1 = nn.matmul %q, %0 : tensor<1x2x3x3xf32>
  %2 = nn.softmax %1 {axis = 2} : tensor<1x2x3x3xf32>
  %3 = nn.matmul %2, %v : tensor<1x2x3x4xf32>
  func.return %3 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @rotary_sign(
// CHECK-NEXT: nn.concat %y, %x
// CHECK-NEXT: nn.constant dense<[-2.0, 3.0]>
// CHECK-NEXT: nn.mul
func.func @rotary_sign(%x: tensor<3x1xf32>, %y: tensor<3x1xf32>) -> tensor<3x2xf32> {
  %0 = nn.neg %y : tensor<3x1xf32>
  %1 = nn.concat %0, %x {axis = 1} : tensor<3x2xf32>
  %2 = nn.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %3 = nn.mul %1, %2 : tensor<3x2xf32>
  func.return %3 : tensor<3x2xf32>
}

// CHECK-LABEL: @rotary_sign_with_a_runtime_table(
// CHECK-NEXT: nn.neg
func.func @rotary_sign_with_a_runtime_table(%x: tensor<3x1xf32>, %y: tensor<3x1xf32>, %sin: tensor<2xf32>) -> tensor<3x2xf32> {
  %0 = nn.neg %y : tensor<3x1xf32>
  %1 = nn.concat %0, %x {axis = 1} : tensor<3x2xf32>
  %2 = nn.mul %1, %sin : tensor<3x2xf32>
  func.return %2 : tensor<3x2xf32>
}
