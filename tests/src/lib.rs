//! What the tests share: servers, a fault proxy and child processes.
