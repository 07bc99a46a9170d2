// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 288 of 288 elements differ, by up to 128 (-4 became 124 at [0, 0, 0, 0, 0]); signal to noise -26.1 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<6x6x4x2xi8>) -> tensor<6x6x1x4x2xf32> {
    %1 = nn.reshape %0 {shape = [6, 6, 1, 4, 2]} : tensor<6x6x1x4x2xi8> loc("repeat":7:0)
    %2 = nn.broadcast %1 {shape = [6, 6, 1, 4, 2]} : tensor<6x6x1x4x2xi8> loc("repeat":7:0)
    %3 = nn.cast %2 {dtype = f32} : tensor<6x6x1x4x2xf32> loc("written_activation":8:0)
    func.return %3 : tensor<6x6x1x4x2xf32>
  }
}
