// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 2 of 6 elements differ, by up to 0.238 (0.237569 became 0.475103 at [0, 0, 0, 2]); signal to noise 1.2 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x1x1x3x!quant.uniform<u16:f32, 3.7767644244013354e-05>>, %1: tensor<2x1x1x3xi1>, %2: tensor<2x1x1x3x!quant.uniform<u16:f32, 7.249601821968099e-06>>) -> tensor<2x1x1x3x!quant.uniform<u16:f32, 7.249601821968099e-06>> {
    %3 = nn.constant dense<1.0> : tensor<f32> loc("unary":5:0)
    %4 = nn.sub %0, %3 : tensor<2x1x1x3x!quant.uniform<u16:f32, 7.249601821968099e-06>> loc("unary":5:0)
    %5 = nn.select %1, %2, %4 : tensor<2x1x1x3x!quant.uniform<u16:f32, 7.249601821968099e-06>> loc("unary":5:0)
    func.return %5 : tensor<2x1x1x3x!quant.uniform<u16:f32, 7.249601821968099e-06>>
  }
}
