// RUN: fxdsl-opt %s -p raise-tosa --split-input-file --verify-diagnostics --no-locations | filecheck %s

// A cast to integers rounds and saturates.
// CHECK-LABEL: @cast
// CHECK: nn.round
// CHECK-NEXT: nn.clamp {{.*}} {min = -128.0, max = 127.0}
// CHECK-NEXT: nn.cast
func.func @cast(%x: tensor<4xf32>) -> tensor<4xi8> {
  %0 = tosa.cast %x : tensor<4xi8>
  func.return %0 : tensor<4xi8>
}

// -----
// A read after a write sees the new value, and only the last write stays.
// CHECK-LABEL: @state
// CHECK-NEXT: %[[OLD:.*]] = nn.read_state dense<0.5> {name = "v"}
// CHECK-NEXT: %[[SUM:.*]] = nn.add %[[OLD]], %x
// CHECK-NEXT: nn.write_state %[[SUM]] {name = "v"}
// CHECK-NEXT: func.return
func.func @state(%x: tensor<4xf32>) -> tensor<4xf32> {
  tosa.variable {value = dense<0.5> : tensor<4xf32>, name = "v"}
  %0 = tosa.variable_read {name = "v"} : tensor<4xf32>
  tosa.variable_write %x {name = "v"}
  %1 = tosa.variable_read {name = "v"} : tensor<4xf32>
  %2 = tosa.add %0, %1 : tensor<4xf32>
  tosa.variable_write %2 {name = "v"}
  func.return %2 : tensor<4xf32>
}

// -----
func.func @shifted(%x: tensor<4xi32>) -> tensor<4xi32> {
  %0 = tosa.const dense<3> : tensor<1xi8>
  // expected-error @+1 {{its zero point or shift is not zero}}
  %1 = tosa.mul %x, %x, %0 : tensor<4xi32>
  func.return %1 : tensor<4xi32>
}

// -----
func.func @ignoring(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{nn never ignores a NaN}}
  %0 = tosa.maximum %x, %x {nan_mode = "IGNORE"} : tensor<4xf32>
  func.return %0 : tensor<4xf32>
}
