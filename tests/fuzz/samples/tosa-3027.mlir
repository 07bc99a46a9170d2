// RUN: fxdsl compare %s --target tosa --inputs %s.npz
// text:5:5: tosa.rescale: the result must be tensor<1x1x6x1xi8>, not tensor<1x1x6x1xui8>
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x3x2x1x!quant.uniform<u8:f32, 0.015048676170408726:128>>) -> tensor<1x3x2x1x!quant.uniform<u8:f32, 7.874015864217654e-05:128>> {
    %1 = quant.dequantize %0 : tensor<1x3x2x1xf32> loc("quantized":5:0)
    %2 = nn.log_softmax %1 {axis = 3} : tensor<1x3x2x1xf32> loc("quantized":5:0)
    %3 = quant.quantize %2 : tensor<1x3x2x1x!quant.uniform<u8:f32, 7.874015864217654e-05:128>> loc("quantized":5:0)
    func.return %3 : tensor<1x3x2x1x!quant.uniform<u8:f32, 7.874015864217654e-05:128>>
  }
}
