use selvedge::offload::{self, Schedule, Step, Task};

fn main() -> Result<(), offload::Error> {
let mut endpoint = selvedge::Endpoint::open()?;
let card = endpoint.add_peer(&"10.77.0.2:7000".parse().unwrap())?;

let mut schedule = Schedule::new(99);
let me = schedule.member(&endpoint.address())?;
let (received, sent) = (schedule.counter()?, schedule.counter()?);
let bytes = schedule.region(5, 0, None)?.slice(0, 5);
let mut receive = Step::new(Task::Receive(bytes, me, 1), sent, 0).then(received);
receive.every = 1;
schedule.step(receive)?;
schedule.step(Step::every(Task::Send(bytes, me, 2), received, 1).then(sent))?;
let loaded = offload::load(&mut endpoint, card, &schedule)?;

endpoint.send(card, 1, b"hello")?;
endpoint.receive(card, 2, &mut [0; 5])?;
offload::unload(&mut endpoint, card, &loaded)
}
