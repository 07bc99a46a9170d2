// RUN: fxdsl-opt %s --split-input-file --verify-diagnostics -p lower-to-qnn | fxdsl-opt --split-input-file | filecheck %s

// CHECK-LABEL: @rms_norm
// CHECK-DAG: %[[GAMMA:.*]] = qnn.constant dense<1.0> : tensor<64xf32>
// CHECK-DAG: %[[BETA:.*]] = qnn.constant dense<0.0> : tensor<64xf32>
// CHECK: %[[Y:.*]] = qnn.RmsNorm %x, %[[GAMMA]], %[[BETA]] {epsilon = 1.0e-06, axes = [2]}
// CHECK-NEXT: func.return %[[Y]]
func.func @rms_norm(%x: tensor<1x8x64xf32>) -> tensor<1x8x64xf32> {
  %0 = nn.rms_norm %x {axes = [2], eps = 1.0e-06} : tensor<1x8x64xf32>
  func.return %0 : tensor<1x8x64xf32>
}

// -----

// CHECK-LABEL: @rms_norm_on_another_axis
// CHECK: qnn.Transpose
// CHECK: qnn.RmsNorm {{.*}} axes = [1]}
// CHECK-NEXT: qnn.Transpose
func.func @rms_norm_on_another_axis(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %0 = nn.rms_norm %x {axes = [0], eps = 1.0e-06} : tensor<8x6xf32>
  func.return %0 : tensor<8x6xf32>
}

// -----

// Only the last linear needs a reshape.
// CHECK-LABEL: @linears
// CHECK-NOT: Reshape
// CHECK: qnn.FullyConnected %x, {{.*}} : tensor<8x4xf32>
// CHECK-NEXT: qnn.Gelu
// CHECK-NEXT: qnn.FullyConnected
// CHECK-NEXT: qnn.Reshape {{.*}} : tensor<1x8x4xf32>
func.func @linears(%x: tensor<1x8x4xf32>) -> tensor<1x8x4xf32> {
  %w = nn.constant dense<0.5> : tensor<4x4xf32>
  %0 = nn.linear %x, %w : tensor<1x8x4xf32>
  %1 = nn.gelu %0 : tensor<1x8x4xf32>
  %2 = nn.linear %1, %w : tensor<1x8x4xf32>
  func.return %2 : tensor<1x8x4xf32>
}

// -----

// CHECK-LABEL: @transposed_factor
// CHECK-NEXT: qnn.MatMul %a, %b {transpose_in0 = false, transpose_in1 = true}
func.func @transposed_factor(%a: tensor<2x3x4xf32>, %b: tensor<2x5x4xf32>) -> tensor<2x3x5xf32> {
  %0 = nn.transpose %b {perm = [0, 2, 1]} : tensor<2x4x5xf32>
  %1 = nn.matmul %a, %0 : tensor<2x3x5xf32>
  func.return %1 : tensor<2x3x5xf32>
}

// -----

// Outputs are made in their order, and every input is read.
// CHECK-LABEL: @signature
// CHECK-NEXT: %[[A:.*]] = qnn.Tanh %x
// CHECK-NEXT: %[[B:.*]] = qnn.Sigmoid %[[A]]
// CHECK-NEXT: %[[COPY:.*]] = qnn.Reshape %[[A]]
// CHECK-NEXT: qnn.Reshape %unused
// CHECK-NEXT: func.return %[[B]], %[[COPY]]
func.func @signature(%unused: tensor<2xf32>, %x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = nn.tanh %x : tensor<2xf32>
  %1 = nn.sigmoid %0 : tensor<2xf32>
  func.return %1, %0 : tensor<2xf32>, tensor<2xf32>
}

// -----

// CHECK-LABEL: @mask
// CHECK: qnn.constant dense<[0.0, -65472.0, -65504.0]>
func.func @mask(%x: tensor<3xf32>) -> tensor<3xf32> {
  %mask = nn.constant dense<[0.0, -3.0e38, -inf]> : tensor<3xf32>
  %0 = nn.add %x, %mask : tensor<3xf32>
  %1 = nn.softmax %0 {axis = 0} : tensor<3xf32>
  func.return %1 : tensor<3xf32>
}

// -----

func.func @no_mask(%x: tensor<3xf32>) -> tensor<3xf32> {
  %huge = nn.constant dense<[0.0, -3.0e38, 1.0]> : tensor<3xf32>
  // expected-error @+1 {{HTP computes in float16}}
  %0 = nn.add %x, %huge : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// -----

// Signed activations become unsigned, and beta has an encoding of its own.
// CHECK-LABEL: @quantized_rms_norm
// CHECK: %[[X:.*]] = qnn.Quantize %x : tensor<2x8x!quant.uniform<u8:f32, 0.5:131>>
// CHECK: %[[BETA:.*]] = qnn.constant dense<0> : tensor<8x!quant.uniform<i32:f32,
// CHECK-NEXT: qnn.RmsNorm %[[X]], %{{.*}}, %[[BETA]] {{.*}} tensor<2x8x!quant.uniform<u8:f32, 0.25:128>>
// CHECK-NEXT: qnn.Dequantize
func.func @quantized_rms_norm(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = quant.quantize %x : tensor<2x8x!quant.uniform<i8:f32, 0.5:3>>
  %1 = nn.rms_norm %0 {axes = [1], eps = 1.0e-06} : tensor<2x8x!quant.uniform<i8:f32, 0.25>>
  %2 = quant.dequantize %1 : tensor<2x8xf32>
  func.return %2 : tensor<2x8xf32>
}

// -----

func.func @wrong_shape(%x: tensor<1x8x4xf32>, %w: tensor<5x4xf32>) -> tensor<1x8x5xf32> {
  // expected-error @+1 {{the result's shape must be [8, 5]}}
  %0 = qnn.FullyConnected %x, %w : tensor<1x8x5xf32>
  func.return %0 : tensor<1x8x5xf32>
}

// -----

func.func @wrong_padding(%x: tensor<1x4x4x2xf32>) -> tensor<1x2x2x2xf32> {
  // expected-error @+1 {{a parameter needs 2 rows of 2}}
  %0 = qnn.PoolMax2d %x {filter_size = [2, 2], stride = [2, 2], pad_amount = [0, 0]} : tensor<1x2x2x2xf32>
  func.return %0 : tensor<1x2x2x2xf32>
}

// -----

// The first TopK finds the fifth largest value, and the second picks by keys that cannot tie.
// CHECK-LABEL: @top_k
// CHECK: qnn.TopK %{{.*}} {k = 5} : {{.*}}tensor<1x5xf32>, tensor<1x5xi32>
// CHECK: qnn.TopK %{{.*}} {k = 5} : {{.*}}tensor<1x5xi32>, tensor<1x5xi32>
// CHECK-NOT: qnn.TopK
func.func @top_k(%x: tensor<1x1000xf32>) -> tensor<1x5xi32> {
  %0 = nn.argsort %x {axis = 1, count = 5, descending = true, dtype = i32} : tensor<1x5xi32>
  func.return %0 : tensor<1x5xi32>
}

// -----

// CHECK-LABEL: @scatter_add
// CHECK: qnn.ScatterNd {{.*}} {reduction = 1} : tensor<4000x1xf32>
func.func @scatter_add(%x: tensor<4000xf32>, %n: tensor<100xi32>, %u: tensor<100xf32>) -> tensor<4000xf32> {
  %0 = nn.scatter_elements %x, %n, %u {axis = 0, reduce = "add"} : tensor<4000xf32>
  func.return %0 : tensor<4000xf32>
}
