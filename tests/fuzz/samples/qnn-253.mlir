// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 448 of 448 elements differ, by up to 0.773 (0.154503 became -0.618012 at [0, 2, 1, 6]); signal to noise -12.2 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x8x2x7x!quant.uniform<i8:f32, 0.14756858348846436>>) -> tensor<4x8x2x7x!quant.uniform<i8:f32, 0.007725153584033251:-28>> {
    %1 = quant.dequantize %0 : tensor<4x8x2x7xf32> loc("quantized":2:0)
    %2 = nn.softmax %1 {axis = 3} : tensor<4x8x2x7xf32> loc("quantized":2:0)
    %3 = quant.quantize %2 : tensor<4x8x2x7x!quant.uniform<i8:f32, 0.007725153584033251:-28>> loc("quantized":2:0)
    func.return %3 : tensor<4x8x2x7x!quant.uniform<i8:f32, 0.007725153584033251:-28>>
  }
}
