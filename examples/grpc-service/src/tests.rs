//! The service, through a real client and server on loopback.

use futures_util::future::join_all;
use lock_runtime::testing;
use tonic::{
    Code,
    transport::{Channel, Server, server::TcpIncoming},
};

use super::{inventory_client::InventoryClient, inventory_server::InventoryServer, *};

async fn serve(url: &str, stock: u32) -> (LockManager, InventoryClient<Channel>) {
    let locks = LockManager::connect(url).await.unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = format!("http://{}", incoming.local_addr().unwrap());
    let service = InventoryServer::new(Warehouse { locks: locks.clone(), stock: stock.into() });
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    (locks, InventoryClient::connect(address).await.unwrap())
}

async fn reserve(client: &InventoryClient<Channel>, sku: &str) -> Result<Receipt, Code> {
    let reply = client.clone().reserve(Reservation { sku: sku.to_owned() }).await;
    reply.map(Response::into_inner).map_err(|status| status.code())
}

#[tokio::test]
async fn concurrent_calls_take_turns() {
    let (_, client) = serve("memory://turns?wait=1m", 10).await;
    let replies = join_all((0..30).map(|_| reserve(&client, "tea"))).await;
    let mut receipts: Vec<_> = replies.iter().flatten().collect();
    receipts.sort_by_key(|receipt| receipt.token);
    assert_eq!(Vec::from_iter(receipts.iter().map(|receipt| receipt.left)), Vec::from_iter((0..10).rev()));
    assert!(replies.iter().all(|reply| matches!(reply, Ok(_) | Err(Code::FailedPrecondition))));
}

#[tokio::test]
async fn lock_errors_become_statuses() {
    let (locks, client) = serve("memory://errors?wait=0s", 10).await;
    let _rival = locks.lock("stock:tea").acquire().await.unwrap();
    assert_eq!(reserve(&client, "tea").await.unwrap_err(), Code::ResourceExhausted);
    assert_eq!(reserve(&client, "coffee").await.unwrap().left, 9);
    assert_eq!(reserve(&client, &"x".repeat(2000)).await.unwrap_err(), Code::InvalidArgument);
    let _down = testing::outage(&locks);
    assert_eq!(reserve(&client, "coffee").await.unwrap_err(), Code::Unavailable);
}
