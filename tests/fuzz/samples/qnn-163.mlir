// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// HTP could not compile the graph:
//   batch_to_space_opt_opts.cc:39::ERROR:bad transpose configuration
//   batch_to_space_opt_opts.cc:68::ERROR:making invalid transpose strategy
//   graph_prepare.cc:333::ERROR:could not create op: q::Transpose_impl
//   graph_prepare.cc:335::ERROR:Op creation failure, op id=0x427f00000010 (q::Transpose_impl) total_inputs=3
//   graph_prepare.cc:321:  Input 0: id=[0x462700000010] op=[ConvLayer.opt.weights_to_vtcm@F5e.f5e.] output0=[14ConcreteTensorIN5Tdefs19PlainFloat16_5D_TCMEE]
//   graph_prepare.cc:321:  Input 1: id=[0x427d00000010] op=[Const] output0=[14ConcreteTensorIN5Tdefs5Int32EE]
//   graph_prepare.cc:321:  Input 2: id=[0x427e00000010] op=[Const] output0=[14ConcreteTensorIN5Tdefs5Int32EE]
//   graph_prepare.cc:2103::ERROR:Op 0x427f00000010 preparation failed with err:-1
//   <E> "Reshape_0" generated: could not create op
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<16x6x2x2x4xf32>) -> tensor<16x6x4x1x4xf32> {
    %1 = nn.reshape %0 {shape = [16, 6, 4, 4]} : tensor<16x6x4x4xf32> loc("repeat":2:0)
    %2 = nn.reshape %1 {shape = [16, 6, 4, 1, 4]} : tensor<16x6x4x1x4xf32> loc("repeat":2:0)
    func.return %2 : tensor<16x6x4x1x4xf32>
  }
}
