// RUN: fxdsl-opt %s -p recompose | filecheck %s

// CHECK-LABEL: @rms_norm(
// CHECK: nn.rms_norm %x, %{{.*}} {axes = [1], eps = 1.0e-06}
// CHECK-NEXT: func.return
func.func @rms_norm(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %1 = nn.constant dense<2.0> : tensor<f32>
  %2 = nn.pow %x, %1 : tensor<2x4xf32>
  %3 = nn.mean %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.constant dense<1.0e-06> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<2x1xf32>
  %6 = nn.sqrt %5 : tensor<2x1xf32>
  %7 = nn.div %x, %6 : tensor<2x4xf32>
  %8 = nn.mul %0, %7 : tensor<2x4xf32>
  func.return %8 : tensor<2x4xf32>
}

// CHECK-LABEL: @rms_norm_by_sum_and_power(
// CHECK-NEXT: nn.rms_norm %x {axes = [1], eps = 1.0e-06}
// CHECK-NEXT: func.return
func.func @rms_norm_by_sum_and_power(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.abs %x : tensor<2x4xf32>
  %1 = nn.abs %x : tensor<2x4xf32>
  %2 = nn.mul %0, %1 : tensor<2x4xf32>
  %3 = nn.sum %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.constant dense<4.0> : tensor<f32>
  %5 = nn.div %3, %4 : tensor<2x1xf32>
  %6 = nn.constant dense<1.0e-06> : tensor<f32>
  %7 = nn.add %5, %6 : tensor<2x1xf32>
  %8 = nn.constant dense<-0.5> : tensor<f32>
  %9 = nn.pow %7, %8 : tensor<2x1xf32>
  %10 = nn.mul %x, %9 : tensor<2x4xf32>
  func.return %10 : tensor<2x4xf32>
}

// CHECK-LABEL: @rms_norm_scaled_first(
// CHECK: nn.rms_norm %x, %
// CHECK-NEXT: func.return
func.func @rms_norm_scaled_first(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %1 = nn.mul %x, %0 : tensor<2x4xf32>
  %2 = nn.mul %x, %x : tensor<2x4xf32>
  %3 = nn.mean %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.constant dense<1.0e-06> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<2x1xf32>
  %6 = nn.sqrt %5 : tensor<2x1xf32>
  %7 = nn.constant dense<1.0> : tensor<f32>
  %8 = nn.div %7, %6 : tensor<2x1xf32>
  %9 = nn.mul %1, %8 : tensor<2x4xf32>
  func.return %9 : tensor<2x4xf32>
}

// CHECK-LABEL: @rms_norm_with_dropped_axis(
// CHECK-NEXT: nn.rms_norm %x
// CHECK-NEXT: func.return
func.func @rms_norm_with_dropped_axis(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.mul %x, %x : tensor<2x4xf32>
  %1 = nn.mean %0 {axes = [1]} : tensor<2x1xf32>
  %2 = nn.reshape %1 {shape = [2]} : tensor<2xf32>
  %3 = nn.constant dense<1.0e-06> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<2xf32>
  %5 = nn.rsqrt %4 : tensor<2xf32>
  %6 = nn.reshape %5 {shape = [2, 1]} : tensor<2x1xf32>
  %7 = nn.mul %x, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @rms_norm_with_upcast(
// CHECK: nn.rms_norm %x, {{.*}} : tensor<2x4xf16>
// CHECK-NEXT: func.return
func.func @rms_norm_with_upcast(%x: tensor<2x4xf16>) -> tensor<2x4xf16> {
  %0 = nn.cast %x {dtype = f32} : tensor<2x4xf32>
  %1 = nn.mul %0, %0 : tensor<2x4xf32>
  %2 = nn.mean %1 {axes = [1]} : tensor<2x1xf32>
  %3 = nn.constant dense<1.0e-06> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<2x1xf32>
  %5 = nn.rsqrt %4 : tensor<2x1xf32>
  %6 = nn.mul %0, %5 : tensor<2x4xf32>
  %7 = nn.cast %6 {dtype = f16} : tensor<2x4xf16>
  %8 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf16>
  %9 = nn.mul %7, %8 : tensor<2x4xf16>
  func.return %9 : tensor<2x4xf16>
}

// CHECK-LABEL: @exponent_4_stays(
// CHECK-NOT: nn.rms_norm
func.func @exponent_4_stays(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<4.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<2x4xf32>
  %2 = nn.mean %1 {axes = [1]} : tensor<2x1xf32>
  %3 = nn.constant dense<1.0e-06> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<2x1xf32>
  %5 = nn.rsqrt %4 : tensor<2x1xf32>
  %6 = nn.mul %x, %5 : tensor<2x4xf32>
  func.return %6 : tensor<2x4xf32>
}

// CHECK-LABEL: @relu_before_the_scale(
// CHECK-NEXT: nn.rms_norm %x {
// CHECK-NEXT: nn.clamp
// CHECK: nn.mul
func.func @relu_before_the_scale(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.mul %x, %x : tensor<2x4xf32>
  %1 = nn.mean %0 {axes = [1]} : tensor<2x1xf32>
  %2 = nn.constant dense<1.0e-06> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<2x1xf32>
  %4 = nn.rsqrt %3 : tensor<2x1xf32>
  %5 = nn.mul %x, %4 : tensor<2x4xf32>
  %6 = nn.clamp %5 {min = 0.0} : tensor<2x4xf32>
  %7 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %8 = nn.mul %6, %7 : tensor<2x4xf32>
  func.return %8 : tensor<2x4xf32>
}

// CHECK-LABEL: @scale_along_another_axis(
// CHECK-NEXT: nn.rms_norm %x {axes = [0]
// CHECK: nn.mul
func.func @scale_along_another_axis(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.mul %x, %x : tensor<2x4xf32>
  %1 = nn.mean %0 {axes = [0]} : tensor<1x4xf32>
  %2 = nn.constant dense<1.0e-06> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<1x4xf32>
  %4 = nn.rsqrt %3 : tensor<1x4xf32>
  %5 = nn.mul %x, %4 : tensor<2x4xf32>
  %6 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %7 = nn.mul %5, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @layer_norm(
// CHECK: nn.layer_norm %x, %{{.*}}, %{{.*}} {axes = [1], eps = 1.0e-06}
// CHECK-NEXT: func.return
func.func @layer_norm(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.mean %x {axes = [1]} : tensor<2x1xf32>
  %1 = nn.neg %0 : tensor<2x1xf32>
  %2 = nn.add %x, %1 : tensor<2x4xf32>
  %3 = nn.mul %2, %2 : tensor<2x4xf32>
  %4 = nn.mean %3 {axes = [1]} : tensor<2x1xf32>
  %5 = nn.constant dense<1.0e-06> : tensor<f32>
  %6 = nn.add %4, %5 : tensor<2x1xf32>
  %7 = nn.rsqrt %6 : tensor<2x1xf32>
  %8 = nn.mul %2, %7 : tensor<2x4xf32>
  %9 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %10 = nn.mul %8, %9 : tensor<2x4xf32>
  %11 = nn.constant dense<[2.0, 3.0, 4.0, 5.0]> : tensor<4xf32>
  %12 = nn.add %10, %11 : tensor<2x4xf32>
  func.return %12 : tensor<2x4xf32>
}

// CHECK-LABEL: @layer_norm_by_moments(
// CHECK-NEXT: nn.layer_norm %x
// CHECK-NEXT: func.return
func.func @layer_norm_by_moments(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.mean %x {axes = [1]} : tensor<2x1xf32>
  %1 = nn.sub %x, %0 : tensor<2x4xf32>
  %2 = nn.mul %x, %x : tensor<2x4xf32>
  %3 = nn.mean %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.mean %x {axes = [1]} : tensor<2x1xf32>
  %5 = nn.constant dense<2.0> : tensor<f32>
  %6 = nn.pow %4, %5 : tensor<2x1xf32>
  %7 = nn.sub %3, %6 : tensor<2x1xf32>
  %8 = nn.constant dense<1.0e-06> : tensor<f32>
  %9 = nn.add %7, %8 : tensor<2x1xf32>
  %10 = nn.rsqrt %9 : tensor<2x1xf32>
  %11 = nn.mul %1, %10 : tensor<2x4xf32>
  func.return %11 : tensor<2x4xf32>
}

// CHECK-LABEL: @centered_along_another_axis(
// CHECK-NOT: nn.layer_norm
func.func @centered_along_another_axis(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.mean %x {axes = [0]} : tensor<1x4xf32>
  %1 = nn.sub %x, %0 : tensor<2x4xf32>
  %2 = nn.mul %1, %1 : tensor<2x4xf32>
  %3 = nn.mean %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.constant dense<1.0e-06> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<2x1xf32>
  %6 = nn.rsqrt %5 : tensor<2x1xf32>
  %7 = nn.mul %1, %6 : tensor<2x4xf32>
  func.return %7 : tensor<2x4xf32>
}

// CHECK-LABEL: @group_norm(
// CHECK: nn.group_norm %{{.*}}, %{{.*}} {groups = 2
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: func.return
func.func @group_norm(%x: tensor<1x4x3xf32>) -> tensor<1x4x3xf32> {
  %0 = nn.reshape %x {shape = [1, 2, 6]} : tensor<1x2x6xf32>
  %1 = nn.mean %0 {axes = [2]} : tensor<1x2x1xf32>
  %2 = nn.sub %0, %1 : tensor<1x2x6xf32>
  %3 = nn.mul %2, %2 : tensor<1x2x6xf32>
  %4 = nn.mean %3 {axes = [2]} : tensor<1x2x1xf32>
  %5 = nn.constant dense<1.0e-06> : tensor<f32>
  %6 = nn.add %4, %5 : tensor<1x2x1xf32>
  %7 = nn.rsqrt %6 : tensor<1x2x1xf32>
  %8 = nn.mul %2, %7 : tensor<1x2x6xf32>
  %9 = nn.reshape %8 {shape = [1, 4, 3]} : tensor<1x4x3xf32>
  %10 = nn.constant dense<[[2.0], [3.0], [4.0], [5.0]]> : tensor<4x1xf32>
  %11 = nn.mul %9, %10 : tensor<1x4x3xf32>
  func.return %11 : tensor<1x4x3xf32>
}

// CHECK-LABEL: @instance_norm(
// CHECK: nn.group_norm %{{.*}}, %{{.*}} {groups = 4
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: func.return
func.func @instance_norm(%x: tensor<1x4x3xf32>) -> tensor<1x4x3xf32> {
  %0 = nn.mean %x {axes = [2]} : tensor<1x4x1xf32>
  %1 = nn.sub %x, %0 : tensor<1x4x3xf32>
  %2 = nn.mul %1, %1 : tensor<1x4x3xf32>
  %3 = nn.mean %2 {axes = [2]} : tensor<1x4x1xf32>
  %4 = nn.constant dense<1.0e-06> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<1x4x1xf32>
  %6 = nn.rsqrt %5 : tensor<1x4x1xf32>
  %7 = nn.mul %1, %6 : tensor<1x4x3xf32>
  %8 = nn.constant dense<[[2.0], [3.0], [4.0], [5.0]]> : tensor<4x1xf32>
  %9 = nn.mul %7, %8 : tensor<1x4x3xf32>
  func.return %9 : tensor<1x4x3xf32>
}

// CHECK-LABEL: @softmax(
// CHECK-NEXT: nn.softmax %x {axis = 1}
// CHECK-NEXT: func.return
func.func @softmax(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.amax %x {axes = [1]} : tensor<2x1xf32>
  %1 = nn.sub %x, %0 : tensor<2x4xf32>
  %2 = nn.exp %1 : tensor<2x4xf32>
  %3 = nn.sum %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.div %2, %3 : tensor<2x4xf32>
  func.return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: @log_softmax(
// CHECK-NEXT: nn.log_softmax %x {axis = 1}
// CHECK-NEXT: func.return
func.func @log_softmax(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.exp %x : tensor<2x4xf32>
  %1 = nn.sum %0 {axes = [1]} : tensor<2x1xf32>
  %2 = nn.log %1 : tensor<2x1xf32>
  %3 = nn.sub %x, %2 : tensor<2x4xf32>
  func.return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: @maximum_over_another_axis(
// CHECK-NEXT: nn.amax
// CHECK-NEXT: nn.sub
// CHECK-NEXT: nn.softmax
func.func @maximum_over_another_axis(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.amax %x {axes = [0]} : tensor<1x4xf32>
  %1 = nn.sub %x, %0 : tensor<2x4xf32>
  %2 = nn.exp %1 : tensor<2x4xf32>
  %3 = nn.sum %2 {axes = [1]} : tensor<2x1xf32>
  %4 = nn.div %2, %3 : tensor<2x4xf32>
  func.return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: @global_pool(
// CHECK-NEXT: nn.mean %x {axes = [1]}
// CHECK-NEXT: nn.avg_pool
func.func @global_pool(%x: tensor<1x4x2xf32>) -> (tensor<1x1x2xf32>, tensor<1x1x2xf32>) {
  %0 = nn.avg_pool %x {kernel = [4], strides = [1], before = [0], after = [0]} : tensor<1x1x2xf32>
  %1 = nn.avg_pool %x {kernel = [3], strides = [3], before = [0], after = [0]} : tensor<1x1x2xf32>
  func.return %0, %1 : tensor<1x1x2xf32>, tensor<1x1x2xf32>
}
