// RUN: fxdsl-opt %s -p lower-elementwise-rank,lower-broadcast-rank,lower-transpose-rank,lower-axis-rank,lower-indexing-rank,lower-pad-rank,lower-reduction-rank,lower-linear-rank,matmul-to-one-batch-axis | filecheck %s
// Ops above rank 4 on merged axes.

// CHECK-LABEL: @lower_elementwise_rank(
// CHECK: nn.reshape {{.*}}{shape = [12, 6]} : tensor<12x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [1, 6]} : tensor<1x6xf32>
// CHECK: nn.add {{.*}}: tensor<12x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 2, 3, 2]} : tensor<2x3x2x3x2xf32>
// CHECK-NEXT: func.return
func.func @lower_elementwise_rank(%0: tensor<2x3x2x3x2xf32>, %1: tensor<3x2xf32>) -> tensor<2x3x2x3x2xf32> {
  %2 = nn.add %0, %1 : tensor<2x3x2x3x2xf32>
  func.return %2 : tensor<2x3x2x3x2xf32>
}

// CHECK-LABEL: @lower_elementwise_rank.alternating(
// CHECK: nn.reshape {{.*}}{shape = [2, 1, 4]} : tensor<2x1x4xf32>
// CHECK: nn.broadcast {{.*}}{shape = [2, 3, 4]} : tensor<2x3x4xf32>
// CHECK: nn.reshape {{.*}}{shape = [12, 1, 2]} : tensor<12x1x2xf32>
// CHECK: nn.broadcast {{.*}}{shape = [12, 3, 2]} : tensor<12x3x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 2, 3, 2]} : tensor<2x3x2x3x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [72]} : tensor<72xf32>
// CHECK: nn.reshape {{.*}}{shape = [72]} : tensor<72xf32>
// CHECK: nn.sub {{.*}}: tensor<72xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 2, 3, 2]} : tensor<2x3x2x3x2xf32>
// CHECK-NEXT: func.return
func.func @lower_elementwise_rank.alternating(%0: tensor<2x3x2x3x2xf32>, %1: tensor<2x1x2x1x2xf32>) -> tensor<2x3x2x3x2xf32> {
  %2 = nn.sub %0, %1 : tensor<2x3x2x3x2xf32>
  func.return %2 : tensor<2x3x2x3x2xf32>
}

// CHECK-LABEL: @lower_elementwise_rank.narrow(
// CHECK: nn.reshape {{.*}}{shape = [16]} : tensor<16xi8>
// CHECK: nn.neg {{.*}}: tensor<16xi8>
// CHECK: nn.reshape {{.*}}{shape = [2, 1, 2, 1, 2, 1, 2]} : tensor<2x1x2x1x2x1x2xi8>
// CHECK-NEXT: func.return
func.func @lower_elementwise_rank.narrow(%0: tensor<2x1x2x1x2x1x2xi8>) -> tensor<2x1x2x1x2x1x2xi8> {
  %1 = nn.neg %0 : tensor<2x1x2x1x2x1x2xi8>
  func.return %1 : tensor<2x1x2x1x2x1x2xi8>
}

// CHECK-LABEL: @lower_elementwise_rank.quantized(
// CHECK: nn.reshape {{.*}}{shape = [36]} : tensor<36x!quant
// CHECK: nn.tanh {{.*}}: tensor<36x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 1, 3, 2]} : tensor<2x3x1x3x2x!quant
// CHECK-NEXT: func.return
func.func @lower_elementwise_rank.quantized(%0: tensor<2x3x1x3x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x3x1x3x2x!quant.uniform<i8:f32, 0.25:1>> {
  %1 = nn.tanh %0 : tensor<2x3x1x3x2x!quant.uniform<i8:f32, 0.25:1>>
  func.return %1 : tensor<2x3x1x3x2x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @lower_elementwise_rank.miss(
// CHECK: nn.add {{.*}}: tensor<2x3x2x3xf32>
// CHECK-NEXT: func.return
func.func @lower_elementwise_rank.miss(%0: tensor<2x3x2x3xf32>, %1: tensor<3xf32>) -> tensor<2x3x2x3xf32> {
  %2 = nn.add %0, %1 : tensor<2x3x2x3xf32>
  func.return %2 : tensor<2x3x2x3xf32>
}

// CHECK-LABEL: @lower_broadcast_rank(
// CHECK: nn.reshape {{.*}}{shape = [2, 1, 3]} : tensor<2x1x3x!quant
// CHECK: nn.broadcast {{.*}}{shape = [2, 4, 3]} : tensor<2x4x3x!quant
// CHECK: nn.reshape {{.*}}{shape = [24, 1, 1]} : tensor<24x1x1x!quant
// CHECK: nn.broadcast {{.*}}{shape = [24, 2, 1]} : tensor<24x2x1x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 2, 2, 3, 2]} : tensor<2x2x2x3x2x!quant
// CHECK-NEXT: func.return
func.func @lower_broadcast_rank(%0: tensor<2x1x1x3x1x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x2x2x3x2x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.broadcast %0 {shape = [2, 2, 2, 3, 2]} : tensor<2x2x2x3x2x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<2x2x2x3x2x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @lower_transpose_rank(
// CHECK: nn.reshape {{.*}}{shape = [4, 3, 2, 12]} : tensor<4x3x2x12x!quant
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1, 3]} : tensor<4x2x3x12x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 2, 2, 3, 3, 4]} : tensor<2x2x2x3x3x4x!quant
// CHECK-NEXT: func.return
func.func @lower_transpose_rank(%0: tensor<2x2x3x2x3x4x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x2x2x3x3x4x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.transpose %0 {perm = [0, 1, 3, 2, 4, 5]} : tensor<2x2x2x3x3x4x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<2x2x2x3x3x4x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @lower_transpose_rank.reversed(
// CHECK: nn.reshape {{.*}}{shape = [1, 144, 5, 1]} : tensor<1x144x5x1xf32>
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1, 3]} : tensor<1x5x144x1xf32>
// CHECK: nn.reshape {{.*}}{shape = [5, 48, 3, 1]} : tensor<5x48x3x1xf32>
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1, 3]} : tensor<5x3x48x1xf32>
// CHECK: nn.reshape {{.*}}{shape = [15, 24, 2, 1]} : tensor<15x24x2x1xf32>
// CHECK: nn.transpose {{.*}}{perm = [0, 2, 1, 3]} : tensor<15x2x24x1xf32>
// CHECK: nn.reshape {{.*}}{shape = [30, 2, 3, 4]} : tensor<30x2x3x4xf32>
// CHECK: nn.transpose {{.*}}{perm = [0, 3, 2, 1]} : tensor<30x4x3x2xf32>
// CHECK: nn.reshape {{.*}}{shape = [5, 3, 2, 4, 3, 2]} : tensor<5x3x2x4x3x2xf32>
// CHECK-NEXT: func.return
func.func @lower_transpose_rank.reversed(%0: tensor<2x3x4x2x3x5xf32>) -> tensor<5x3x2x4x3x2xf32> {
  %1 = nn.transpose %0 {perm = [5, 4, 3, 2, 1, 0]} : tensor<5x3x2x4x3x2xf32>
  func.return %1 : tensor<5x3x2x4x3x2xf32>
}

// CHECK-LABEL: @lower_transpose_rank.miss(
// CHECK: nn.transpose {{.*}}{perm = [3, 2, 1, 0]} : tensor<5x4x3x2xf32>
// CHECK-NEXT: func.return
func.func @lower_transpose_rank.miss(%0: tensor<2x3x4x5xf32>) -> tensor<5x4x3x2xf32> {
  %1 = nn.transpose %0 {perm = [3, 2, 1, 0]} : tensor<5x4x3x2xf32>
  func.return %1 : tensor<5x4x3x2xf32>
}

// CHECK-LABEL: @lower_axis_rank(
// CHECK: nn.reshape {{.*}}{shape = [6, 4, 6]} : tensor<6x4x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [6, 1, 6]} : tensor<6x1x6xf32>
// CHECK: nn.concat {{.*}}{axis = 1} : tensor<6x5x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 5, 2, 3]} : tensor<2x3x5x2x3xf32>
// CHECK-NEXT: func.return
func.func @lower_axis_rank(%0: tensor<2x3x4x2x3xf32>, %1: tensor<2x3x1x2x3xf32>) -> tensor<2x3x5x2x3xf32> {
  %2 = nn.concat %0, %1 {axis = 2} : tensor<2x3x5x2x3xf32>
  func.return %2 : tensor<2x3x5x2x3xf32>
}

// CHECK-LABEL: @lower_axis_rank.last(
// CHECK: nn.reshape {{.*}}{shape = [48, 3]} : tensor<48x3xf32>
// CHECK: nn.softmax {{.*}}{axis = 1} : tensor<48x3xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 4, 2, 3]} : tensor<2x3x4x2x3xf32>
// CHECK-NEXT: func.return
func.func @lower_axis_rank.last(%0: tensor<2x3x4x2x3xf32>) -> tensor<2x3x4x2x3xf32> {
  %1 = nn.softmax %0 {axis = 4} : tensor<2x3x4x2x3xf32>
  func.return %1 : tensor<2x3x4x2x3xf32>
}

// CHECK-LABEL: @lower_indexing_rank(
// CHECK: nn.reshape {{.*}}{shape = [6, 4, 2]} : tensor<6x4x2x!quant
// CHECK: nn.gather {{.*}}{axis = 1} : tensor<6x4x2x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 2, 2, 2]} : tensor<2x3x2x2x2x!quant
// CHECK-NEXT: func.return
func.func @lower_indexing_rank(%0: tensor<2x3x4x2x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x3x2x2x2x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.constant dense<[[3, 0], [1, 1]]> : tensor<2x2xi32>
  %2 = nn.gather %0, %1 {axis = 2} : tensor<2x3x2x2x2x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %2 : tensor<2x3x2x2x2x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @lower_pad_rank(
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 6]} : tensor<2x3x6x!quant
// CHECK: nn.pad {{.*}}{before = [0, 1, 0], after = [0, 0, 0], value = 1.0} : tensor<2x4x6x!quant
// CHECK: nn.reshape {{.*}}{shape = [16, 3, 1]} : tensor<16x3x1x!quant
// CHECK: nn.pad {{.*}}{before = [0, 2, 0], after = [0, 1, 0], value = 1.0} : tensor<16x6x1x!quant
// CHECK: nn.reshape {{.*}}{shape = [2, 4, 1, 2, 6]} : tensor<2x4x1x2x6x!quant
// CHECK-NEXT: func.return
func.func @lower_pad_rank(%0: tensor<2x3x1x2x3x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<2x4x1x2x6x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.pad %0 {before = [0, 1, 0, 0, 2], after = [0, 0, 0, 0, 1], value = 1.0} : tensor<2x4x1x2x6x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<2x4x1x2x6x!quant.uniform<i8:f32, 0.05:-3>>
}

// CHECK-LABEL: @lower_reduction_rank(
// CHECK: nn.reshape {{.*}}{shape = [2, 12, 2, 3]} : tensor<2x12x2x3xf32>
// CHECK: nn.mean {{.*}}{axes = [1, 3]} : tensor<2x1x2x1xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 1, 1, 2, 1]} : tensor<2x1x1x2x1xf32>
// CHECK-NEXT: func.return
func.func @lower_reduction_rank(%0: tensor<2x3x4x2x3xf32>) -> tensor<2x1x1x2x1xf32> {
  %1 = nn.mean %0 {axes = [1, 2, 4]} : tensor<2x1x1x2x1xf32>
  func.return %1 : tensor<2x1x1x2x1xf32>
}

// CHECK-LABEL: @lower_reduction_rank.miss(
// CHECK: nn.mean {{.*}}{axes = [0, 2, 4]} : tensor<1x3x1x2x1xf32>
// CHECK-NEXT: func.return
func.func @lower_reduction_rank.miss(%0: tensor<2x3x4x2x3xf32>) -> tensor<1x3x1x2x1xf32> {
  %1 = nn.mean %0 {axes = [0, 2, 4]} : tensor<1x3x1x2x1xf32>
  func.return %1 : tensor<1x3x1x2x1xf32>
}

// CHECK-LABEL: @lower_linear_rank(
// CHECK: nn.reshape {{.*}}{shape = [12, 3]} : tensor<12x3xf32>
// CHECK: nn.linear {{.*}}: tensor<12x4xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 1, 2, 4]} : tensor<2x3x1x2x4xf32>
// CHECK-NEXT: func.return
func.func @lower_linear_rank(%0: tensor<2x3x1x2x3xf32>, %1: tensor<4x3xf32>) -> tensor<2x3x1x2x4xf32> {
  %2 = nn.linear %0, %1 : tensor<2x3x1x2x4xf32>
  func.return %2 : tensor<2x3x1x2x4xf32>
}

// CHECK-LABEL: @matmul_to_one_batch_axis(
// CHECK: nn.broadcast {{.*}}{shape = [2, 3, 4, 5]} : tensor<2x3x4x5xf32>
// CHECK: nn.broadcast {{.*}}{shape = [2, 3, 5, 6]} : tensor<2x3x5x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [6, 4, 5]} : tensor<6x4x5xf32>
// CHECK: nn.reshape {{.*}}{shape = [6, 5, 6]} : tensor<6x5x6xf32>
// CHECK: nn.matmul {{.*}}: tensor<6x4x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 4, 6]} : tensor<2x3x4x6xf32>
// CHECK-NEXT: func.return
func.func @matmul_to_one_batch_axis(%0: tensor<3x4x5xf32>, %1: tensor<2x1x5x6xf32>) -> tensor<2x3x4x6xf32> {
  %2 = nn.matmul %0, %1 : tensor<2x3x4x6xf32>
  func.return %2 : tensor<2x3x4x6xf32>
}

// CHECK-LABEL: @matmul_to_one_batch_axis.shared(
// CHECK: nn.reshape {{.*}}{shape = [1, 24, 5]} : tensor<1x24x5xf32>
// CHECK: nn.reshape {{.*}}{shape = [1, 5, 6]} : tensor<1x5x6xf32>
// CHECK: nn.matmul {{.*}}: tensor<1x24x6xf32>
// CHECK: nn.reshape {{.*}}{shape = [2, 3, 4, 6]} : tensor<2x3x4x6xf32>
// CHECK-NEXT: func.return
func.func @matmul_to_one_batch_axis.shared(%0: tensor<2x3x4x5xf32>, %1: tensor<5x6xf32>) -> tensor<2x3x4x6xf32> {
  %2 = nn.matmul %0, %1 : tensor<2x3x4x6xf32>
  func.return %2 : tensor<2x3x4x6xf32>
}

// CHECK-LABEL: @matmul_to_one_batch_axis.miss(
// CHECK: nn.matmul {{.*}}: tensor<3x4x6xf32>
// CHECK-NEXT: func.return
func.func @matmul_to_one_batch_axis.miss(%0: tensor<3x4x5xf32>, %1: tensor<3x5x6xf32>) -> tensor<3x4x6xf32> {
  %2 = nn.matmul %0, %1 : tensor<3x4x6xf32>
  func.return %2 : tensor<3x4x6xf32>
}
