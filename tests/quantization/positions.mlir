// RUN: fxdsl-opt %s --split-input-file -p tabulate-positions | filecheck %s

// The write bounds the position, so its cosines are rows of a table.
// CHECK-LABEL: @cached
// CHECK: %[[TABLE:.*]] = nn.constant {{.*}} : tensor<8x2xf32>
// CHECK: nn.gather %[[TABLE]], %at {axis = 0} : tensor<1x2xf32>
// CHECK-NOT: nn.cos
func.func @cached(%x: tensor<1x2xf32>, %at: tensor<1xi32>) -> tensor<1x2xf32> {
  %cache = nn.read_state dense<0.0> {name = "cache"} : tensor<8x2xf32>
  %rates = nn.constant dense<[[1.0, 0.1]]> : tensor<1x2xf32>
  %0 = nn.cast %at {dtype = f32} : tensor<1xf32>
  %1 = nn.mul %0, %rates : tensor<1x2xf32>
  %2 = nn.cos %1 : tensor<1x2xf32>
  %3 = nn.scatter %cache, %at, %x {axis = 0} : tensor<8x2xf32>
  nn.write_state %3 {name = "cache"}
  func.return %2 : tensor<1x2xf32>
}

// -----

// Nothing bounds this one, so its angle is taken modulo a turn.
// CHECK-LABEL: @free
// CHECK: %[[TABLE:.*]] = nn.constant {{.*}} : tensor<8192xf32>
// CHECK: nn.gather %[[TABLE]], {{.*}} : tensor<1x2xf32>
// CHECK-NOT: nn.cos
func.func @free(%at: tensor<1xi32>) -> tensor<1x2xf32> {
  %rates = nn.constant dense<[[1.0, 0.1]]> : tensor<1x2xf32>
  %0 = nn.cast %at {dtype = f32} : tensor<1xf32>
  %1 = nn.mul %0, %rates : tensor<1x2xf32>
  %2 = nn.cos %1 : tensor<1x2xf32>
  func.return %2 : tensor<1x2xf32>
}

// -----

// Near miss: the rates vary.
// CHECK-LABEL: @varying
// CHECK-NOT: nn.gather
// CHECK: nn.cos
func.func @varying(%at: tensor<1xi32>, %rates: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %0 = nn.cast %at {dtype = f32} : tensor<1xf32>
  %1 = nn.mul %0, %rates : tensor<1x2xf32>
  %2 = nn.cos %1 : tensor<1x2xf32>
  func.return %2 : tensor<1x2xf32>
}
