// RUN: fxdsl-opt %s --split-input-file --verify-diagnostics -p lower-to-tosa | filecheck %s

// CHECK-LABEL: @linear
// CHECK: tosa.reshape {{.*}} tensor<1x1x6x4xf32>
// CHECK: tosa.conv2d {{.*}}acc_type = f32{{.*}} tensor<1x1x6x5xf32>
// CHECK-NOT: tosa.add
// CHECK: tosa.reshape {{.*}} tensor<2x3x5xf32>
func.func @linear(%x: tensor<2x3x4xf32>) -> tensor<2x3x5xf32> {
  %w = nn.constant dense<0.5> : tensor<5x4xf32>
  %b = nn.constant dense<1.0> : tensor<5xf32>
  %y = nn.linear %x, %w, %b : tensor<2x3x5xf32>
  func.return %y : tensor<2x3x5xf32>
}

// -----

// CHECK-LABEL: @equal_ranks
// CHECK: %[[B:.*]] = tosa.reshape {{.*}} tensor<1x3xf32>
// CHECK-NEXT: tosa.add %{{.*}}, %[[B]]
func.func @equal_ranks(%a: tensor<2x3xf32>, %b: tensor<3xf32>) -> tensor<2x3xf32> {
  %y = nn.add %a, %b : tensor<2x3xf32>
  func.return %y : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: @half_matmul
// CHECK: tosa.matmul {{.*}} tensor<1x2x2xf32>
// CHECK-NEXT: tosa.cast {{.*}} tensor<1x2x2xf16>
func.func @half_matmul(%a: tensor<1x2x2xf16>) -> tensor<1x2x2xf16> {
  %y = nn.matmul %a, %a : tensor<1x2x2xf16>
  func.return %y : tensor<1x2x2xf16>
}

// -----

// CHECK-LABEL: @truncation
// CHECK: tosa.floor
// CHECK: tosa.ceil
// CHECK: tosa.select
// CHECK-NEXT: tosa.cast
func.func @truncation(%x: tensor<4xf32>) -> tensor<4xi32> {
  %y = nn.cast %x {dtype = i32} : tensor<4xi32>
  func.return %y : tensor<4xi32>
}

// -----

// CHECK-LABEL: @whole_already
// CHECK: tosa.floor
// CHECK-NEXT: tosa.cast
func.func @whole_already(%x: tensor<4xf32>) -> tensor<4xi32> {
  %whole = nn.floor %x : tensor<4xf32>
  %y = nn.cast %whole {dtype = i32} : tensor<4xi32>
  func.return %y : tensor<4xi32>
}

// -----

// CHECK-LABEL: @outputs
// CHECK: %[[Y:.*]] = tosa.exp %[[X:[a-z0-9]+]]
// CHECK-NEXT: %[[A:.*]] = tosa.identity %[[X]]
// CHECK-NEXT: %[[B:.*]] = tosa.identity %[[Y]]
// CHECK-NEXT: return %[[Y]], %[[A]], %[[B]]
func.func @outputs(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %y = nn.exp %x : tensor<2xf32>
  func.return %y, %x, %y : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

// -----

func.func @too_wide(%x: tensor<2xi64>) -> tensor<2xi64> {
  // expected-error @+1 {{TOSA does not have it on i64}}
  %y = nn.add %x, %x : tensor<2xi64>
  func.return %y : tensor<2xi64>
}

// -----

func.func @unequal_ranks(%a: tensor<2x3xf32>, %b: tensor<3xf32>) -> tensor<2x3xf32> {
  // expected-error @+1 {{it needs rank 2}}
  %y = tosa.add %a, %b : tensor<2x3xf32>
  func.return %y : tensor<2x3xf32>
}

// -----

func.func @narrow_sum(%a: tensor<2xi8>) -> tensor<2xi8> {
  // expected-error @+1 {{it is not defined on i8, i8}}
  %y = tosa.add %a, %a : tensor<2xi8>
  func.return %y : tensor<2xi8>
}

// -----

func.func @leftover(%x: tensor<1x5x5x1xf32>) -> tensor<1x2x2x1xf32> {
  // expected-error @+1 {{the stride must divide exactly}}
  %y = tosa.max_pool2d %x {kernel = [2, 2], stride = [2, 2], pad = [0, 0, 0, 0]} : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}

// -----

func.func @dropped_axis(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{the result must be tensor<2x1xf32>}}
  %y = tosa.reduce_sum %x {axis = 1} : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
