using System.Collections.Generic;
using Unity.InferenceEngine;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>
    /// Couriers that spawn, change behavior and vanish: every way in which a trajectory can end.
    /// </summary>
    public sealed class CouriersScene : MonoBehaviour
    {
        const string Fetch = "Fetch";
        const string Deliver = "Deliver";

        public int areas = 16;
        public float cancelChance = 0.1f;
        public ModelAsset fetchModel;
        public ModelAsset deliverModel;

        CourierAgent[] couriers;

        /// <summary>One for each area; null while an area waits for its next courier.</summary>
        public IReadOnlyList<CourierAgent> Couriers => couriers;

        void Awake() => couriers = new CourierAgent[areas];

        void FixedUpdate()
        {
            for (var area = 0; area < couriers.Length; area++)
            {
                if (couriers[area] == null) Spawn(area);
                else Supervise(area);
            }
        }

        void Spawn(int area)
        {
            var actions = ActionSpec.MakeDiscrete(Errand.Moves.Length);
            couriers[area] = AgentFactory.Create<CourierAgent>(Fetch, 2, actions, fetchModel, "progress", "time");
            if (UnityEngine.Random.value >= cancelChance) return;
            couriers[area].EndEpisode(); // before any decision: the trainer counts "zero_step"
            Remove(area);
        }

        void Supervise(int area)
        {
            var courier = couriers[area];
            if (courier.Errand.Arrived && !courier.Errand.Dragging)
            {
                courier.Errand.PickUp();
                SwitchToDeliver(courier, announce: area % 2 == 0);
            }
            else if (courier.Errand.Arrived)
            {
                courier.EndEpisode(); // "terminal"
                Remove(area);
            }
            else if (courier.Errand.OutOfTime)
            {
                courier.EpisodeInterrupted(); // "interrupted"
                Remove(area);
            }
        }

        void SwitchToDeliver(CourierAgent courier, bool announce)
        {
            if (announce)
            {
                courier.SetModel(Deliver, deliverModel); // sends a done under Fetch: "terminal"
                return;
            }
            // These send nothing. The id just turns up under Deliver: "switched".
            var parameters = courier.GetComponent<BehaviorParameters>();
            parameters.BehaviorName = Deliver;
            parameters.Model = deliverModel;
        }

        void Remove(int area)
        {
            Destroy(couriers[area].gameObject);
            couriers[area] = null;
        }
    }
}
