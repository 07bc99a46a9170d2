// RUN: fxdsl-opt %s -p eliminate-noops | filecheck %s

// CHECK-LABEL: @same_dtype_cast(
// CHECK-NEXT: func.return %x
func.func @same_dtype_cast(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.cast %x {dtype = f32} : tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @identity(
// CHECK-NEXT: func.return %x
func.func @identity(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.identity %x : tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @identity_views(
// CHECK-NEXT: func.return %x
func.func @identity_views(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.reshape %x {shape = [2, 4]} : tensor<2x4xf32>
  %1 = nn.transpose %0 {perm = [0, 1]} : tensor<2x4xf32>
  %2 = nn.broadcast %1 {shape = [2, 4]} : tensor<2x4xf32>
  func.return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @full_slice(
// CHECK-NEXT: func.return %x
func.func @full_slice(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.slice %x {axis = 1, start = 0, stop = 4} : tensor<2x4xf32>
  func.return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @neutral_operands(
// CHECK-NEXT: func.return %x
func.func @neutral_operands(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<2x4xf32>
  %2 = nn.constant dense<1.0> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<2x4xf32>
  func.return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: @equal_requantization(
// CHECK-NEXT: func.return %x
func.func @equal_requantization(%x: tensor<4x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.5:3>> {
  %0 = quant.dequantize %x : tensor<4xf32>
  %1 = quant.quantize %0 : tensor<4x!quant.uniform<i8:f32, 0.5:3>>
  func.return %1 : tensor<4x!quant.uniform<i8:f32, 0.5:3>>
}

// CHECK-LABEL: @equal_storage_casts(
// CHECK-NEXT: func.return %x
func.func @equal_storage_casts(%x: tensor<4x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.5:3>> {
  %0 = quant.storage_cast %x : tensor<4xi8>
  %1 = quant.storage_cast %0 : tensor<4x!quant.uniform<i8:f32, 0.5:3>>
  func.return %1 : tensor<4x!quant.uniform<i8:f32, 0.5:3>>
}

// CHECK-LABEL: @other_zero_point_stays(
// CHECK-NEXT: quant.dequantize
// CHECK-NEXT: quant.quantize
func.func @other_zero_point_stays(%x: tensor<4x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<4x!quant.uniform<i8:f32, 0.5:4>> {
  %0 = quant.dequantize %x : tensor<4xf32>
  %1 = quant.quantize %0 : tensor<4x!quant.uniform<i8:f32, 0.5:4>>
  func.return %1 : tensor<4x!quant.uniform<i8:f32, 0.5:4>>
}

// CHECK-LABEL: @square_transpose_stays(
// CHECK-NEXT: nn.transpose
func.func @square_transpose_stays(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<4x4xf32>
  func.return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: @strided_slice_stays(
// CHECK-NEXT: nn.slice
func.func @strided_slice_stays(%x: tensor<2x4xf32>) -> tensor<2x2xf32> {
  %0 = nn.slice %x {axis = 1, start = 0, stop = 4, step = 2} : tensor<2x2xf32>
  func.return %0 : tensor<2x2xf32>
}

// CHECK-LABEL: @extreme_of_equals(
// CHECK-NEXT: nn.minimum %x, %y
// CHECK-NEXT: func.return
func.func @extreme_of_equals(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.maximum %x, %x : tensor<2xf32>
  %1 = nn.minimum %0, %y : tensor<2xf32>
  func.return %1 : tensor<2xf32>
}
