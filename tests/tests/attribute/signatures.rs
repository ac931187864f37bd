//! Whatever compiles bare compiles locked, and means the same.

use std::{error::Error, fmt::Display, pin::Pin, rc::Rc, sync::Arc};

use lock_runtime::distributed_lock;

use crate::{Outcome, current_key, with_manager};

#[tokio::test]
async fn returns_coerce_and_infer() {
    #[distributed_lock(key = "k")]
    async fn boxed(text: &str) -> Result<Box<dyn Display>, Box<dyn Error>> {
        if text.is_empty() {
            return Ok(Box::new("empty"));
        }
        Ok(Box::new(text.parse::<u32>()?))
    }
    #[distributed_lock(key = "k", on_error = |_| &[])]
    async fn sliced(early: bool) -> &'static [u8] {
        if early {
            return &[1];
        }
        &[1, 2]
    }
    #[distributed_lock(key = "k")]
    async fn opaque(count: usize) -> Outcome<(impl Iterator<Item = usize>, impl Fn(&str) -> usize)> {
        Ok((0..count, |text: &str| text.len()))
    }
    #[distributed_lock(key = "k", on_error = |_| 0)]
    async fn wholly_opaque() -> impl Display {
        7
    }
    #[distributed_lock(key = "k")]
    async fn borrowed<'a>(words: &'a mut [String], _other: &str) -> Outcome<&'a mut str> {
        Ok(&mut words[0])
    }
    with_manager(async |_| {
        assert_eq!([boxed("").await, boxed("7").await].map(|value| value.unwrap().to_string()), ["empty", "7"]);
        assert!(boxed("x").await.is_err());
        assert_eq!([sliced(true).await.len(), sliced(false).await.len()], [1, 2]);
        let (numbers, length) = opaque(3).await.unwrap();
        assert_eq!(numbers.sum::<usize>(), length("abc"));
        assert_eq!(wholly_opaque().await.to_string(), "7");
        assert_eq!(borrowed(&mut ["a".into()], "").await.unwrap(), "a");
    })
    .await;
}

#[derive(Clone)]
struct Counter {
    name: String,
    count: u32,
}

impl Counter {
    #[distributed_lock(key = "<self.name>")]
    async fn shared(&self) -> Outcome<&str> {
        Ok(&self.name)
    }

    #[distributed_lock(key = "<self.name>")]
    async fn unique(&mut self) -> Outcome<&mut Self> {
        self.count += 1;
        Ok(self)
    }

    #[distributed_lock(key = "<self.name>", on_busy = Ok(self))]
    async fn owned(mut self) -> Outcome<Self> {
        self.count += 1;
        Ok(self)
    }

    #[distributed_lock(key = "<self.name>")]
    async fn boxed(self: Box<Self>) -> Outcome<String> {
        Ok(self.name)
    }

    #[distributed_lock(key = "<self.name>")]
    async fn counted(self: Rc<Self>) -> Outcome<String> {
        current_key()
    }

    #[distributed_lock(key = "<self.name>")]
    async fn behind_arc(self: &Arc<Self>) -> Outcome<String> {
        current_key()
    }

    #[distributed_lock(key = "<self.name>")]
    async fn pinned(mut self: Pin<&mut Self>) -> Outcome {
        self.count += 1;
        Ok(())
    }
}

#[tokio::test]
async fn every_receiver_works() {
    with_manager(async |_| {
        let mut counter = Counter { name: "c".into(), count: 0 }.owned().await.unwrap();
        Pin::new(counter.unique().await.unwrap()).pinned().await.unwrap();
        assert_eq!(counter.count, 3);
        assert_eq!(counter.shared().await.unwrap(), "c");
        assert_eq!(Box::new(counter.clone()).boxed().await.unwrap(), "c");
        assert_eq!(Rc::new(counter.clone()).counted().await.unwrap(), "c");
        assert_eq!(Arc::new(counter).behind_arc().await.unwrap(), "c");
    })
    .await;
}

#[tokio::test]
async fn generics_and_patterns_work() {
    #[distributed_lock(key = "<id>:<label>:<head>:<copied>")]
    async fn call<T, E, const N: usize>(
        id: &T,
        label: impl Display,
        mut total: usize,
        [head, rest @ ..]: [usize; 3],
        &copied: &usize,
        (ref mut text, _): (String, [u8; N]),
    ) -> Result<(String, usize), E>
    where
        T: Display + ?Sized,
        E: From<lock_runtime::LockError>,
    {
        total += N + rest.len() + copied;
        text.push_str(&current_key()?);
        Ok((text.clone(), total))
    }
    with_manager(async |_| {
        let outcome: Outcome<_> = call("a", 'b', 100, [1, 0, 0], &10, ("key ".into(), [0; 4])).await;
        assert_eq!(outcome.unwrap(), ("key a:b:1:10".into(), 116));
    })
    .await;
}
