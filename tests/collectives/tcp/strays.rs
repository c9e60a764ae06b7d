//! What the listener does with connections that are not well-behaved ranks.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use jumar::ErrorKind::{InUse, Mismatch, Network};
use jumar::{Rendezvous, RootInfo};

use super::{Job, call, rendezvous_at, secret_of};
use crate::sequences::check_from_one_thread;
use crate::support::{Dice, PATIENCE, assert_error};

fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u32).to_le_bytes(), &body[..]].concat()
}

fn hello(info: &RootInfo, version: u32, ranks: u32, rank: u32) -> Vec<u8> {
    let secret = u128::from_str_radix(&secret_of(info), 16).unwrap();
    let words = [version, ranks, rank].map(u32::to_le_bytes).concat();
    frame(&[&[1], &words, &[0; 28], &secret.to_be_bytes()])
}

fn connect(info: &RootInfo, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect_timeout(&info.address(), PATIENCE).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// A connection that holds the seat of rank 1 of 2.
fn seated(info: &RootInfo) -> TcpStream {
    let (mut socket, mut welcome) = (connect(info, &hello(info, 1, 2, 1)), [0; 21]);
    socket.read_exact(&mut welcome).unwrap();
    assert_eq!(welcome[..5], [17, 0, 0, 0, 2]);
    socket
}

/// All that the host says before it closes the connection.
fn last_words(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn the_listener_outlives_junk_silence_and_wrong_secrets() {
    let (host, info) = Rendezvous::host().unwrap();
    let (job, whole) = (Job::new(3), hello(&info, 1, 3, 0));
    for (bytes, words) in [
        (b"GET / HTTP/1.1\r\n\r\n".into(), "expected less than 129"),
        (vec![0xff; 4], "the length is 4294967295"),
        (frame(&[]), "too short"),
        (frame(&[&[99]]), "no message has the tag 99"),
        (frame(&[&[7], &[0; 8]]), "expected a hello"),
        (frame(&[&whole[4..], &[0]]), "1 bytes too many"),
        (hello(&info, 2, 3, 0), "version is 2, expected 1"),
        (hello(&info, 1, 3, 3), "a rank is 3, expected less than 3"),
        (hello(&info, 1, 0, 0), "a rank is 0, expected less than 0"),
        (hello(&info, 1, 65537, 0), "the number of ranks is 65537"),
    ] {
        let said = last_words(connect(&info, &bytes));
        assert!(said.contains(words), "{words:?} is not in {said:?}");
    }
    drop(connect(&info, &whole[..9]));
    let guess = job.join(&rendezvous_at(info.address(), &"5".repeat(32)), 0);
    let guess = guess.and_then(|comm| call(&comm, 0));
    assert_error(guess, Mismatch, "rank 0 has another root info");

    // More than the listener keeps, and they stay open while the ranks join.
    let silent: Vec<_> = (0..80).map(|i| connect(&info, &whole[..i % 9])).collect();
    let cluster = job.cluster(&host);
    check_from_one_thread(&cluster, 5, &mut Dice(1));
    for socket in silent {
        assert_eq!(last_words(socket), "");
    }
    check_from_one_thread(&cluster, 5, &mut Dice(2));
}

#[test]
fn the_second_to_take_a_rank_is_refused_and_the_first_goes_on() {
    let (job, (host, _)) = (Job::new(2), Rendezvous::host().unwrap());
    let cluster = job.cluster(&host);
    check_from_one_thread(&cluster, 3, &mut Dice(1));
    let twin = job.join(&host, 1).and_then(|comm| call(&comm, 0));
    assert_error(twin, InUse, "rank 1 has joined already");
    check_from_one_thread(&cluster, 3, &mut Dice(2));
}

#[test]
fn a_rank_whose_connection_ends_without_leaving_is_named() {
    let (host, info) = Rendezvous::host().unwrap();
    let comm = Job::new(2).join(&host, 0).unwrap();
    drop(seated(&info));
    let error = assert_error(call(&comm, 8), Network, "rank 1 is gone");
    assert_eq!(error.rank(), Some(1));
}

#[test]
fn an_admitted_rank_that_sends_a_bad_message_is_named() {
    let ask = |number: u64| frame(&[&[4], &number.to_le_bytes(), &[0; 40]]);
    let mail = |to: u8, len| frame(&[&[3, to, 0, 0, 0], &[0; 8], &vec![0; len]]);
    let job = Job::new(2);
    for (bytes, words) in [
        (vec![1, 0, 1, 0], "the length is 65537"),
        (mail(2, 0), "a rank is 2, expected less than 2"),
        (mail(0, 65_000).repeat(1032), "bytes to absent ranks"),
        (ask(u64::MAX), "a call's number is 18446744073709551615"),
        (ask(5).repeat(2), "it made call #5 twice"),
        (frame(&[&[6, 200], &[0; 11]]), "an error's kind is 200"),
        (frame(&[&[6], &[0; 12], &[0xff]]), "not UTF-8"),
        (frame(&[&[8]]), "out of turn"),
    ] {
        let (host, info) = Rendezvous::host().unwrap();
        let mut socket = seated(&info);
        socket.write_all(&bytes).unwrap();
        socket.shutdown(std::net::Shutdown::Write).ok();
        last_words(socket);
        let called = job.join(&host, 0).and_then(|comm| call(&comm, 0));
        assert_eq!(assert_error(called, Network, words).rank(), Some(1));
    }
}
