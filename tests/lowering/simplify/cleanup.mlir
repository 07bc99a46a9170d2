// RUN: fxdsl-opt %s -p cleanup | filecheck %s

// CHECK-LABEL: @constants_fold(
// CHECK-NEXT: nn.constant dense<[-2.0, -3.0, -4.0, -5.0]>
// CHECK-NEXT: nn.add
func.func @constants_fold(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %1 = nn.neg %0 : tensor<4xf32>
  %2 = nn.add %x, %1 : tensor<2x4xf32>
  func.return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @equal_ops_merge(
// CHECK-NEXT: %[[e:.*]] = nn.exp
// CHECK-NEXT: nn.add %[[e]], %[[e]]
func.func @equal_ops_merge(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.exp %x : tensor<2x4xf32>
  %1 = nn.exp %x : tensor<2x4xf32>
  %2 = nn.add %0, %1 : tensor<2x4xf32>
  func.return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @constants_of_two_dtypes_stay_apart(
// CHECK-NEXT: dense<0.0>
// CHECK-NEXT: dense<0>
// CHECK-NEXT: dense<-0.0>
func.func @constants_of_two_dtypes_stay_apart() -> (tensor<f32>, tensor<i32>, tensor<f32>) {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.constant dense<0> : tensor<i32>
  %2 = nn.constant dense<-0.0> : tensor<f32>
  func.return %0, %1, %2 : tensor<f32>, tensor<i32>, tensor<f32>
}

// CHECK-LABEL: @constant_condition(
// CHECK-NEXT: func.return %y
func.func @constant_condition(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<false> : tensor<i1>
  %1 = nn.select %0, %x, %y : tensor<2x4xf32>
  func.return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @quantized_weight_moves(
// CHECK-NEXT: nn.constant {{.*}} tensor<3x2x!quant.uniform<i8:f32:1, {0.5, 0.25}>>
// CHECK-NEXT: quant.dequantize
// CHECK-NEXT: func.return
func.func @quantized_weight_moves() -> tensor<3x2xf32> {
  %0 = nn.constant dense<[[2, 3, 4], [5, 6, 7]]> : tensor<2x3xi8>
  %1 = quant.storage_cast %0 : tensor<2x3x!quant.uniform<i8:f32:0, {0.5, 0.25}>>
  %2 = quant.dequantize %1 : tensor<2x3xf32>
  %3 = nn.transpose %2 {perm = [1, 0]} : tensor<3x2xf32>
  func.return %3 : tensor<3x2xf32>
}

// CHECK-LABEL: @reshapes_merge(
// CHECK-NEXT: nn.reshape %x {shape = [4, 2]}
// CHECK-NEXT: func.return
func.func @reshapes_merge(%x: tensor<2x4xf32>) -> tensor<4x2xf32> {
  %0 = nn.reshape %x {shape = [8]} : tensor<8xf32>
  %1 = nn.reshape %0 {shape = [4, 2]} : tensor<4x2xf32>
  func.return %1 : tensor<4x2xf32>
}

// CHECK-LABEL: @transposes_merge(
// CHECK-NEXT: nn.transpose %x {perm = [1, 2, 0]}
// CHECK-NEXT: func.return
func.func @transposes_merge(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = nn.transpose %x {perm = [1, 0, 2]} : tensor<3x2x4xf32>
  %1 = nn.transpose %0 {perm = [0, 2, 1]} : tensor<3x4x2xf32>
  func.return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: @views_that_move_nothing(
// CHECK-NEXT: nn.reshape %x {shape = [1, 4, 1]}
// CHECK-NEXT: func.return
func.func @views_that_move_nothing(%x: tensor<1x4xf32>) -> tensor<1x4x1xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<4x1xf32>
  %1 = nn.broadcast %0 {shape = [1, 4, 1]} : tensor<1x4x1xf32>
  func.return %1 : tensor<1x4x1xf32>
}

// CHECK-LABEL: @slices_merge(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 3, stop = 6, step = 2}
// CHECK-NEXT: func.return
func.func @slices_merge(%x: tensor<9xf32>) -> tensor<2xf32> {
  %0 = nn.slice %x {axis = 0, start = 1, stop = 9, step = 2} : tensor<4xf32>
  %1 = nn.slice %0 {axis = 0, start = 1, stop = 3} : tensor<2xf32>
  func.return %1 : tensor<2xf32>
}

// CHECK-LABEL: @slice_of_one_part(
// CHECK-NEXT: func.return %y
func.func @slice_of_one_part(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.concat %x, %y {axis = 0} : tensor<4x4xf32>
  %1 = nn.slice %0 {axis = 0, start = 2, stop = 4} : tensor<2x4xf32>
  func.return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @slice_across_parts_stays(
// CHECK-NEXT: nn.concat
// CHECK-NEXT: nn.slice
func.func @slice_across_parts_stays(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.concat %x, %y {axis = 0} : tensor<4x4xf32>
  %1 = nn.slice %0 {axis = 0, start = 1, stop = 3} : tensor<2x4xf32>
  func.return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @empty_part(
// CHECK-NEXT: func.return %x
func.func @empty_part(%x: tensor<2x4xf32>, %y: tensor<0x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.concat %x, %y {axis = 0} : tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @even_gather(
// CHECK-NEXT: nn.slice %x {axis = 1, start = 1, stop = 4, step = 2}
func.func @even_gather(%x: tensor<2x4xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[1, 3]> : tensor<2xi64>
  %1 = nn.gather %x, %0 {axis = 1} : tensor<2x2xf32>
  func.return %1 : tensor<2x2xf32>
}

// CHECK-LABEL: @uneven_gather_stays(
// CHECK: nn.gather
func.func @uneven_gather_stays(%x: tensor<2x4xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[0, 1, 3]> : tensor<3xi64>
  %1 = nn.gather %x, %0 {axis = 1} : tensor<2x3xf32>
  func.return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @lossless_casts(
// CHECK-NEXT: func.return %x
func.func @lossless_casts(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = nn.cast %x {dtype = f32} : tensor<4xf32>
  %1 = nn.cast %0 {dtype = f16} : tensor<4xf16>
  func.return %1 : tensor<4xf16>
}

// CHECK-LABEL: @lossy_casts_stay(
// CHECK-NEXT: nn.cast
// CHECK-NEXT: nn.cast
func.func @lossy_casts_stay(%x: tensor<4xi32>) -> tensor<4xi32> {
  %0 = nn.cast %x {dtype = f32} : tensor<4xf32>
  %1 = nn.cast %0 {dtype = i32} : tensor<4xi32>
  func.return %1 : tensor<4xi32>
}

// CHECK-LABEL: @broadcast_goes_last(
// CHECK-NEXT: nn.exp %x
// CHECK-NEXT: nn.broadcast
func.func @broadcast_goes_last(%x: tensor<4xf32>) -> tensor<2x4xf32> {
  %0 = nn.broadcast %x {shape = [2, 4]} : tensor<2x4xf32>
  %1 = nn.exp %0 : tensor<2x4xf32>
  func.return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @huge_constant_is_not_expanded(
// CHECK: nn.sum
func.func @huge_constant_is_not_expanded() -> tensor<1x1xf32> {
  %0 = nn.constant dense<1.0> : tensor<1000000000x1000000000xf32>
  %1 = nn.sum %0 {axes = [0, 1]} : tensor<1x1xf32>
  func.return %1 : tensor<1x1xf32>
}
