#[test]
fn f(){ let t=std::time::Instant::now(); let s=testbed::ZooKeeperServer::start(); dbg!(s.mode(), t.elapsed());
let mut e=testbed::ZooKeeperEnsemble::start(); let l=e.leader(); dbg!(l,t.elapsed()); e.nodes[l].stop(); dbg!(e.leader(), t.elapsed()); e.nodes[l].restart(); dbg!(t.elapsed());}
