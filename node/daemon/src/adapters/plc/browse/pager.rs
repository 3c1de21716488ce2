//! Browse and Read in batches that shrink until the server takes them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opcua::client::services::{Browse, BrowseNext, Read};
use opcua::client::{Session, UARequest};
use opcua::types::{
    BrowseDescription, BrowseResult, DataValue, Error, NodeId, ReadValueId, ReferenceDescription,
    StatusCode, TimestampsToReturn, VariableId,
};

use super::Meter;
use crate::adapters::plc::subscription::asks_for_less;

/// Also ends the walk of a server that makes up nodes for ever.
const REFERENCES_MAX: usize = 2_000_000;
const NODES_PER_BROWSE_MAX: usize = 200;
const REFERENCES_PER_PAGE_MAX: u32 = 1000;
/// A variable may have a few properties.
const LEAF_REFERENCES_MAX: usize = 8;
const ATTRIBUTES_PER_READ_MAX: usize = 1000;
/// How many pages in a row may bring nothing but another continuation point.
const EMPTY_PAGES_MAX: usize = 100;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// All references of one node, or why the server withheld them.
pub type Listing = Result<Vec<ReferenceDescription>, StatusCode>;

pub struct Pager<'a> {
    session: &'a Session,
    meter: &'a Meter,
    nodes_per_browse: usize,
    /// What the server takes however small the answers are.
    nodes_per_browse_max: usize,
    references_per_page: u32,
    attributes_per_read: usize,
    references: usize,
}

impl<'a> Pager<'a> {
    /// Starts from the limits that the server states.
    pub async fn new(session: &'a Session, meter: &'a Meter) -> Result<Self> {
        let mut pager = Self {
            session,
            meter,
            nodes_per_browse: NODES_PER_BROWSE_MAX,
            nodes_per_browse_max: NODES_PER_BROWSE_MAX,
            references_per_page: REFERENCES_PER_PAGE_MAX,
            attributes_per_read: ATTRIBUTES_PER_READ_MAX,
            references: 0,
        };
        let limits = [
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
        ];
        let stated = pager.read(&limits.map(|id| NodeId::from(id).into())).await?;
        let ours = [&mut pager.nodes_per_browse_max, &mut pager.attributes_per_read];
        for (ours, stated) in ours.into_iter().zip(stated) {
            if let Some(Ok(stated @ 1..)) = stated.value.map(|value| value.try_cast_to::<u32>()) {
                *ours = (*ours).min(stated as usize);
            }
        }
        Ok(pager)
    }

    /// One value for each that is asked.
    pub async fn read(&mut self, asked: &[ReadValueId]) -> Result<Vec<DataValue>> {
        let mut values = Vec::with_capacity(asked.len());
        while values.len() < asked.len() {
            let batch = asked[values.len()..].iter().take(self.attributes_per_read);
            let count = batch.len();
            let request = Read::new(self.session)
                .nodes_to_read(batch.cloned().collect())
                .timestamps_to_return(TimestampsToReturn::Neither)
                .timeout(ANSWER_TIMEOUT);
            let response = request.send(self.session.channel()).await;
            match response.and_then(|response| one_each(response.results, count)) {
                Ok(read) => values.extend(read),
                Err(error) if count > 1 && asks_for_less(error.status()) => {
                    self.attributes_per_read = count / 2;
                }
                Err(error) => return Err(error).context("cannot read from the server"),
            }
        }
        Ok(values)
    }

    /// The listings of as many of `asked` as make a batch, from the first on.
    pub async fn browse(
        &mut self,
        asked: impl Iterator<Item = BrowseDescription>,
    ) -> Result<Vec<Listing>> {
        self.nodes_per_browse = self.nodes_per_browse.min(self.nodes_per_browse_max);
        let batch: Vec<_> = asked.take(self.nodes_per_browse).collect();
        let before = self.references;
        let mut listings = self.shrinking(&batch).await?;
        // A few large folders must not slow down the thousands of leaves that follow them.
        if self.references - before <= LEAF_REFERENCES_MAX * listings.len() {
            self.nodes_per_browse *= 2;
        }
        if listings.len() > 1 {
            // A server has few continuation points, so large nodes may need a turn of their own.
            let crowded =
                [StatusCode::BadNoContinuationPoints, StatusCode::BadContinuationPointInvalid];
            for (listing, node) in listings.iter_mut().zip(batch) {
                let status = listing.as_ref().err();
                if status.is_some_and(|status| crowded.contains(status) || asks_for_less(*status)) {
                    *listing = self.shrinking(&[node]).await?.remove(0);
                }
            }
        }
        Ok(listings)
    }

    async fn shrinking(&mut self, mut batch: &[BrowseDescription]) -> Result<Vec<Listing>> {
        loop {
            match self.all_pages(batch).await? {
                Ok(listings) => return Ok(listings),
                Err(status) if batch.len() > 1 => {
                    self.nodes_per_browse = batch.len() / 2;
                    if status == StatusCode::BadTooManyOperations {
                        self.nodes_per_browse_max = self.nodes_per_browse;
                    }
                    batch = &batch[..self.nodes_per_browse];
                }
                Err(_) if self.references_per_page > 1 => self.references_per_page /= 2,
                Err(status) => return Ok(vec![Err(status)]),
            }
        }
    }

    /// The inner error is the server's request for less.
    async fn all_pages(
        &mut self,
        batch: &[BrowseDescription],
    ) -> Result<Result<Vec<Listing>, StatusCode>> {
        let channel = self.session.channel();
        let next = |points| {
            BrowseNext::new(self.session).continuation_points(points).timeout(ANSWER_TIMEOUT)
        };
        let first = Browse::new(self.session)
            .nodes_to_browse(batch.to_vec())
            .max_references_per_node(self.references_per_page)
            .timeout(ANSWER_TIMEOUT);
        let mut page = first.send(channel).await.map(|response| response.results);
        let mut listings: Vec<Listing> = vec![Ok(Vec::new()); batch.len()];
        let (mut open, mut points) = (Vec::from_iter(0..batch.len()), Vec::new());
        let (mut references, mut empty_pages) = (self.references, 0);
        loop {
            let results = match page.and_then(|results| one_each(results, open.len())) {
                Ok(results) => results,
                Err(error) if asks_for_less(error.status()) => {
                    if !points.is_empty() {
                        let _ = next(points).release_continuation_points(true).send(channel).await;
                    }
                    return Ok(Err(error.status()));
                }
                Err(error) => return Err(error).context("cannot browse the server"),
            };
            let before = references;
            points.clear();
            for (index, result) in std::mem::take(&mut open).into_iter().zip(results) {
                let BrowseResult { status_code, continuation_point, references: found } = result;
                match &mut listings[index] {
                    Ok(listing) if !status_code.is_bad() => {
                        references += found.as_ref().map_or(0, Vec::len);
                        listing.extend(found.into_iter().flatten());
                        if !continuation_point.is_null_or_empty() {
                            open.push(index);
                            points.push(continuation_point);
                        }
                    }
                    listing => *listing = Err(status_code),
                }
            }
            self.meter.send_modify(|progress| progress.nodes = progress.nodes.max(references));
            ensure!(
                references <= REFERENCES_MAX,
                "the server has over {REFERENCES_MAX} references; browse a part of it with --root"
            );
            if open.is_empty() {
                self.references = references;
                return Ok(Ok(listings));
            }
            empty_pages = if references == before { empty_pages + 1 } else { 0 };
            ensure!(
                empty_pages <= EMPTY_PAGES_MAX,
                "the server sends empty pages without end; browse another part of it with --root"
            );
            page = next(points.clone()).send(channel).await.map(|response| response.results);
        }
    }
}

fn one_each<T>(results: Option<Vec<T>>, asked: usize) -> Result<Vec<T>, Error> {
    results.filter(|results| results.len() == asked).ok_or_else(|| {
        Error::new(StatusCode::BadUnknownResponse, "it did not answer each part of a request")
    })
}
