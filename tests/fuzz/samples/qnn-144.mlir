// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 128 of 256 elements differ, by up to 0.504 (0.503842 became 0 at [0, 8, 3, 1]); signal to noise 2.9 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x16x8x2xf32>) -> tensor<1x16x8x2xf32> {
    %1 = nn.constant dense<2.0> : tensor<f32> loc("written_norm":2:0)
    %2 = nn.constant dense<0.1> : tensor<f32> loc("written_norm":2:0)
    %3 = nn.pow %0, %1 : tensor<1x16x8x2xf32> loc("written_norm":2:0)
    %4 = nn.mean %3 {axes = [2]} : tensor<1x16x1x2xf32> loc("written_norm":2:0)
    %5 = nn.add %4, %2 : tensor<1x16x1x2xf32> loc("written_norm":2:0)
    %6 = nn.rsqrt %5 : tensor<1x16x1x2xf32> loc("written_norm":2:0)
    %7 = nn.mul %0, %6 : tensor<1x16x8x2xf32> loc("written_norm":2:0)
    func.return %7 : tensor<1x16x8x2xf32>
  }
}
