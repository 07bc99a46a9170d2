// RUN: fxdsl-opt %s --split-input-file --verify-diagnostics -p narrow-integers | filecheck %s
// RUN: fxdsl-opt %s --split-input-file --verify-diagnostics -p narrow-integers,narrow-signatures | filecheck %s --check-prefix=WHOLE

// CHECK-LABEL: @boundary(%x: tensor<4xi64>) -> tensor<4xi64>
// CHECK-NEXT: %[[X:.*]] = nn.cast %x {dtype = i32}
// CHECK: %[[SUM:.*]] = nn.cumsum %[[X]] {axis = 0} : tensor<4xi32>
// CHECK: %[[Y:.*]] = nn.mul %[[SUM]], {{.*}} : tensor<4xi32>
// CHECK-NEXT: nn.cast %[[Y]] {dtype = i64}
// WHOLE-LABEL: @boundary(%x: tensor<4xi32>) -> tensor<4xi32>
// WHOLE-NOT: nn.cast
// WHOLE: func.return
func.func @boundary(%x: tensor<4xi64>) -> tensor<4xi64> {
  %0 = nn.cumsum %x {axis = 0} : tensor<4xi64>
  %1 = nn.mul %0, %x : tensor<4xi64>
  func.return %1 : tensor<4xi64>
}

// -----

// CHECK-LABEL: @index_fits
// CHECK: nn.argmax %x {axis = 0, dtype = i32}
func.func @index_fits(%x: tensor<3xf32>) -> tensor<1xi64> {
  %0 = nn.argmax %x {axis = 0} : tensor<1xi64>
  %1 = nn.constant dense<1073741823> : tensor<i64>
  %2 = nn.mul %0, %1 : tensor<1xi64>
  func.return %2 : tensor<1xi64>
}

// -----

func.func @index_overflows(%x: tensor<3xf32>) -> tensor<1xi64> {
  %0 = nn.argmax %x {axis = 0} : tensor<1xi64>
  %1 = nn.constant dense<1073741824> : tensor<i64>
  // expected-error @+1 {{it can reach 2147483648, which overflows int32}}
  %2 = nn.mul %0, %1 : tensor<1xi64>
  %3 = nn.add %2, %0 : tensor<1xi64>
  func.return %3 : tensor<1xi64>
}

// -----

func.func @hash(%x: tensor<3xi64>) -> tensor<3xi64> {
  %0 = nn.constant dense<1000003> : tensor<i64>
  // expected-error @+1 {{for inputs of up to 32768, which overflows int32}}
  %1 = nn.mul %x, %0 : tensor<3xi64>
  func.return %1 : tensor<3xi64>
}

// -----

func.func @wide_constant(%x: tensor<3xi64>) -> tensor<3xi64> {
  // expected-error @+1 {{it can reach 4294967296}}
  %0 = nn.constant dense<4294967296> : tensor<i64>
  %1 = nn.add %x, %0 : tensor<3xi64>
  func.return %1 : tensor<3xi64>
}

// -----

func.func @double(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{float64 would lose precision; use float32}}
  %0 = nn.cast %x {dtype = f64} : tensor<3xf64>
  %1 = nn.exp %0 : tensor<3xf64>
  %2 = nn.cast %1 {dtype = f32} : tensor<3xf32>
  func.return %2 : tensor<3xf32>
}
