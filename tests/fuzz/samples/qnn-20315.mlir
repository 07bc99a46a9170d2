// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 18 of 18 elements differ, by up to 0.0775 (0.00363107 became -0.0738317 at [0, 0, 6]); signal to noise -1.8 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x1x18x!quant.uniform<i8:f32, 0.026461703702807426>>) -> tensor<1x1x18x!quant.uniform<u8:f32, 0.0006051780073903501:128>> {
    %1 = quant.dequantize %0 : tensor<1x1x18xf32> loc("quantized":4:0)
    %2 = nn.softmax %1 {axis = 2} : tensor<1x1x18xf32> loc("quantized":4:0)
    %3 = quant.quantize %2 : tensor<1x1x18x!quant.uniform<u8:f32, 0.0006051780073903501:128>> loc("quantized":4:0)
    func.return %3 : tensor<1x1x18x!quant.uniform<u8:f32, 0.0006051780073903501:128>>
  }
}
