// RUN: fxdsl compare %s --target tosa --inputs %s.npz
// tosa: output 0: 16 of 16 elements differ, by up to 7.26 (0 became 7.26102 at [0, 0]); signal to noise -inf dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x4xf32>) -> tensor<4x4x!quant.uniform<u8:f32, 0.02939683571457863>> {
    %1 = nn.constant dense<-1.5> : tensor<f32> loc("quantized":5:0)
    %2 = nn.add %0, %1 : tensor<4x4xf32> loc("quantized":5:0)
    %3 = quant.quantize %2 : tensor<4x4x!quant.uniform<u8:f32, 0.02939683571457863>> loc("quantized":5:0)
    func.return %3 : tensor<4x4x!quant.uniform<u8:f32, 0.02939683571457863>>
  }
}
