// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// text:6:5: rule fit-encodings in pass lower-to-qnn changed the result of nn.greater(tensor<16x4x1x!quant.uniform<i8:f32, 0.171995148062706:-128>>, tensor<2x16x4x1xf32>) -> tensor<2x16x4x1xi1>: 1 of 128 elements differ, by up to 1 (1 became 0 at [1, 12, 3, 0]); signal to noise 19.8 dB
// fxdsl-ir 1 weights "qnn-30131.mlir.safetensors" checksum 4cf3c4ba
builtin.module {
  func.func @forward(%0: tensor<16x4x1x!quant.uniform<i8:f32, 0.171995148062706:-128>>) -> (tensor<16x4x1xf32>, tensor<2x16x4x1xi1>) {
    %1 = nn.constant weights<"w18"> : tensor<2x16x4x1xf32> loc("selection":6:0)
    %2 = quant.dequantize %0 : tensor<16x4x1xf32> loc("quantized":5:0)
    %3 = nn.greater %2, %1 : tensor<2x16x4x1xi1> loc("selection":6:0)
    func.return %2, %3 : tensor<16x4x1xf32>, tensor<2x16x4x1xi1>
  }
}
