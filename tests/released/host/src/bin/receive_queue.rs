use selvedge_verbs::ibv::{Choice, CompletionQueue, Device, QueuePair, Work};
use selvedge_verbs::srq::{Capacity, Flags, Receive};

fn main() -> Result<(), Box<dyn std::error::Error>> {
let device = Device::open(&Choice::default())?;
let mut queue = device.receive_queue(Capacity { depth: 64, list_limit: 1 })?;
for (buffers, context) in device.buffers(64, 4096)?.into_iter().zip(0..) {
    queue.post(Receive { buffers, context }, Flags::empty()).map_err(|no| no.error)?;
}

let mut completions = CompletionQueue::new(&device, 128)?;
let mut pair = QueuePair::new(&queue, &completions, 16)?;
pair.connect(&pair.contact())?;
pair.send(b"hello", 0)?;
loop {
    let Some(done) = completions.poll() else { continue };
    if let (Work::Receive(proof), Ok(len)) = (done.work, done.outcome) {
        assert_eq!(&queue.complete(proof).unwrap().buffers[..len], b"hello");
        return Ok(());
    }
}
}
