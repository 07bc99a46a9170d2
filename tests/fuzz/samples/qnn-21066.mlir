// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 24 of 32 elements differ, by up to 0.0543 (0.31018 became 0.364502 at [1, 0, 0, 0]); signal to noise 19.8 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x1x8x1xf32>, %1: tensor<4x1x1x1xf32>, %2: tensor<4x1x8x1xf32>) -> tensor<4x1x8x1xf32> {
    %3 = nn.mean %0 {axes = [1, 2, 3]} : tensor<4x1x1x1xf32> loc("written_norm":5:0)
    %4 = nn.add %3, %1 : tensor<4x1x1x1xf32> loc("written_norm":5:0)
    %5 = nn.sqrt %4 : tensor<4x1x1x1xf32> loc("written_norm":5:0)
    %6 = nn.div %2, %5 : tensor<4x1x8x1xf32> loc("written_norm":5:0)
    func.return %6 : tensor<4x1x8x1xf32>
  }
}
