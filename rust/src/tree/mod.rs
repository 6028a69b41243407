//! Regression trees and forests.
