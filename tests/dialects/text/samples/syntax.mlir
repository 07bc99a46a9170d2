builtin.module {
  func.func @layers(%x: tensor<1x4x4x2xf32>) -> tensor<1x2x3xf32> {
    %w = nn.constant weights<"conv.weight"> : tensor<3x1x1x2xf32> loc("conv")
    %b = nn.constant dense<[0.5, -inf, 0x7FC00001]> : tensor<3xf32>
    %0 = nn.conv %x, %w, %b {strides = [1, 1], before = [0, 0], after = [0, 0], dilations = [1, 1], groups = 1} : tensor<1x4x4x3xf32>
    %1 = nn.max_pool %0 {kernel = [2, 2], strides = [2, 2], before = [0, 0], after = [0, 0], dilations = [1, 1]} : tensor<1x2x2x3xf32>
    %2 = nn.reshape %1 {shape = [1, 4, 3]} : tensor<1x4x3xf32> loc("a.b"("model.py":1:2))
    %3 = nn.slice %2 {axis = 1, start = 0, stop = 4, step = 2} : tensor<1x2x3xf32>
    %4 = nn.rms_norm %3 {axes = [2], eps = 1e-6} : tensor<1x2x3xf32> loc("model.py":3:4)
    func.return %4 : tensor<1x2x3xf32>
  }
}
// -----
func.func @quantized(%x: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xbf16>) attributes {nn.written_inputs = [0 : i64]} {
  %0 = quant.quantize %x : tensor<2x2x!quant.uniform<i8<-127:127>:f32:0, {0.5:1, 0.25}>>
  %1 = quant.dequantize %0 : tensor<2x2xf32>
  %2 = nn.transpose %1 {perm = [1, 0]} : tensor<2x2xf32>
  %3 = nn.cast %2 {dtype = bf16} : tensor<2x2xbf16>
  func.return %2, %3 : tensor<2x2xf32>, tensor<2x2xbf16>
}
// -----
func.func private @"a branch"(%x: tensor<f32>) -> tensor<f32> {
  %0 = "nn.neg"(%x) : (tensor<f32>) -> tensor<f32>
  func.return %0 : tensor<f32>
}
func.func @control(%flag: tensor<i1>) -> tensor<f32> {
  %0 = nn.read_state dense<1.0> {name = "sum"} : tensor<f32>
  %1 = nn.cond %flag, %0 {if_true = "a branch", if_false = "a branch"} : tensor<f32>
  nn.write_state %1 {name = "sum"}
  func.return %1 : tensor<f32>
}
// -----
func.func @symbolic(%x: tensor<{batch}x4xf32>) -> tensor<{2*batch}x2xf32> {
  %0 = nn.reshape %x {shape = [{2*batch}, 2]} : tensor<{2*batch}x2xf32>
  func.return %0 : tensor<{2*batch}x2xf32>
}
