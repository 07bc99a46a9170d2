// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 10 of 20 elements differ, by up to 0.285 (-14.0745 became -14.36 at [0, 1, 0, 0]); signal to noise 37.1 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x2x10x1xf32>) -> tensor<1x2x10x1xf32> {
    %1 = nn.constant dense<[[[0.2602539]], [[0.36889648]]]> : tensor<2x1x1xf32> loc("linear":6:0)
    %2 = nn.constant dense<2.7070312> : tensor<f32> loc("linear":6:0)
    %3 = nn.add %0, %1 : tensor<1x2x10x1xf32> loc("linear":6:0)
    %4 = nn.mul %3, %2 : tensor<1x2x10x1xf32> loc("linear":6:0)
    func.return %4 : tensor<1x2x10x1xf32>
  }
}
