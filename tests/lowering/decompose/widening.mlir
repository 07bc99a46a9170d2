// RUN: fxdsl-opt %s -p cast-from-bool,cast-to-bool,widen,compute-in-floats | filecheck %s
// Ops on narrow types through int32 and float32.

// CHECK-LABEL: @widen(
// CHECK: nn.cast {{.*}}{dtype = i32} : tensor<8xi32>
// CHECK: nn.cast {{.*}}{dtype = i32} : tensor<8xi32>
// CHECK: nn.mul {{.*}}: tensor<8xi32>
// CHECK: nn.cast {{.*}}{dtype = i8} : tensor<8xi8>
// CHECK-NEXT: func.return
func.func @widen(%0: tensor<8xi8>, %1: tensor<8xi8>) -> tensor<8xi8> {
  %2 = nn.mul %0, %1 : tensor<8xi8>
  func.return %2 : tensor<8xi8>
}

// CHECK-LABEL: @widen.select(
// CHECK: nn.cast {{.*}}{dtype = i32} : tensor<8xi32>
// CHECK: nn.cast {{.*}}{dtype = i32} : tensor<8xi32>
// CHECK: nn.select {{.*}}: tensor<8xi32>
// CHECK: nn.cast {{.*}}{dtype = i1} : tensor<8xi1>
// CHECK-NEXT: func.return
func.func @widen.select(%0: tensor<8xi1>, %1: tensor<8xi1>, %2: tensor<8xi1>) -> tensor<8xi1> {
  %3 = nn.select %0, %1, %2 : tensor<8xi1>
  func.return %3 : tensor<8xi1>
}

// CHECK-LABEL: @widen.miss(
// CHECK: nn.not {{.*}}: tensor<8xi1>
// CHECK-NEXT: func.return
func.func @widen.miss(%0: tensor<8xi1>) -> tensor<8xi1> {
  %1 = nn.not %0 : tensor<8xi1>
  func.return %1 : tensor<8xi1>
}

// CHECK-LABEL: @cast_from_bool(
// CHECK: nn.select {{.*}}: tensor<8xf32>
// CHECK-NEXT: func.return
func.func @cast_from_bool(%0: tensor<8xi1>) -> tensor<8xf32> {
  %1 = nn.cast %0 {dtype = f32} : tensor<8xf32>
  func.return %1 : tensor<8xf32>
}

// CHECK-LABEL: @cast_to_bool(
// CHECK: nn.equal {{.*}}: tensor<8xi1>
// CHECK: nn.not {{.*}}: tensor<8xi1>
// CHECK-NEXT: func.return
func.func @cast_to_bool(%0: tensor<8xf32>) -> tensor<8xi1> {
  %1 = nn.cast %0 {dtype = i1} : tensor<8xi1>
  func.return %1 : tensor<8xi1>
}

// CHECK-LABEL: @cast_to_bool.miss(
// CHECK: nn.cast {{.*}}{dtype = i32} : tensor<8xi32>
// CHECK-NEXT: func.return
func.func @cast_to_bool.miss(%0: tensor<8xf32>) -> tensor<8xi32> {
  %1 = nn.cast %0 {dtype = i32} : tensor<8xi32>
  func.return %1 : tensor<8xi32>
}

// CHECK-LABEL: @compute_in_floats(
// CHECK: quant.dequantize {{.*}}: tensor<8xf32>
// CHECK: nn.add {{.*}}: tensor<8xf32>
// CHECK: quant.quantize {{.*}}: tensor<8x!quant
// CHECK-NEXT: func.return
func.func @compute_in_floats(%0: tensor<8x!quant.uniform<i8:f32, 0.05:-3>>, %1: tensor<8xf32>) -> tensor<8x!quant.uniform<i8:f32, 0.25:1>> {
  %2 = nn.add %0, %1 : tensor<8x!quant.uniform<i8:f32, 0.25:1>>
  func.return %2 : tensor<8x!quant.uniform<i8:f32, 0.25:1>>
}

// CHECK-LABEL: @compute_in_floats.miss(
// CHECK: nn.reverse {{.*}}{axis = 0} : tensor<8x!quant
// CHECK-NEXT: func.return
func.func @compute_in_floats.miss(%0: tensor<8x!quant.uniform<i8:f32, 0.05:-3>>) -> tensor<8x!quant.uniform<i8:f32, 0.05:-3>> {
  %1 = nn.reverse %0 {axis = 0} : tensor<8x!quant.uniform<i8:f32, 0.05:-3>>
  func.return %1 : tensor<8x!quant.uniform<i8:f32, 0.05:-3>>
}
